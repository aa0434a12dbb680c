import os
import shutil
from pathlib import Path

import pytest
from helpers import chat_server, make_task
from hypothesis import settings

os.environ.setdefault("OMP_NUM_THREADS", "1")  # For models this small, threads only get in each other's way.
settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True, scope="session")
def own_cache_folder(tmp_path_factory):
    """Baselines are worked out afresh. Models stay where they are."""
    os.environ.setdefault(
        "HF_HOME", str(Path(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "huggingface").expanduser())
    )
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def guess(tmp_path):
    return make_task(tmp_path / "guess")


@pytest.fixture
def server():
    with chat_server() as running:
        yield running


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    from models import make_tiny

    return make_tiny(tmp_path_factory.mktemp("tiny"))


@pytest.fixture
def thinker(tiny, tmp_path):
    """The same model, with a chat template that opens its reasoning."""
    from models import THINKING_TEMPLATE

    folder = shutil.copytree(tiny, tmp_path / "thinker")
    (folder / "chat_template.jinja").write_text(THINKING_TEMPLATE)
    return folder
