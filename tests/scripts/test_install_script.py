"""tools/install.sh, which every target of the Makefile starts with."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from helpers import ROOT

THIS = "{}.{}".format(*sys.version_info)
FROM_WHEELS = ["--no-index", "--find-links", "wheels", "thing"]


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """One for all tests, so that uv is installed once."""
    return Path(shutil.copy(ROOT / "constraints.txt", tmp_path_factory.mktemp("a checkout"))).parent


@pytest.fixture(autouse=True)
def in_checkout(checkout, in_empty_folder, monkeypatch):
    monkeypatch.chdir(checkout)
    for folder in ("wheels", *checkout.glob("env*")):
        shutil.rmtree(folder, ignore_errors=True)
    Path("wheels").mkdir()


def wheel(tag):
    with zipfile.ZipFile(f"wheels/thing-1-{tag}.whl", "w") as file:
        file.writestr("thing.py", "")
        file.writestr("thing-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: thing\nVersion: 1\n")
        file.writestr("thing-1.dist-info/WHEEL", f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n")
        file.writestr("thing-1.dist-info/RECORD", "")


def install(versions, **variables):
    path = f"{sys.base_prefix}/bin{os.pathsep}{os.environ['PATH']}"
    variables = os.environ | {"PATH": path, "PYTHON": "", "UV_PYTHON_DOWNLOADS": "never"} | variables
    command = [ROOT / "tools/install.sh", "env", versions, *FROM_WHEELS]
    return subprocess.run(command, env=variables, capture_output=True, text=True)


def refusal(done):
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1
    return line


def test_it_takes_the_next_best_python_and_sets_an_unfit_environment_aside():
    wheel("py3-none-any")
    Path("env").mkdir()
    Path("env/mine").touch()
    assert "the old one was moved" in install(f"3.99 {THIS}").stdout
    subprocess.run(["env/bin/python", "-c", "import thing"], check=True)
    assert install(f"3.99 {THIS}").returncode == 0
    assert [path.name for path in Path().glob("env-old-*/*")] == ["mine"]


def test_a_missing_python_gets_one_line():
    assert refusal(install("3.99")).startswith("Install Python 3.99,")
    assert refusal(install("3.99", PYTHON=sys.executable)).startswith("Set PYTHON to Python 3.99,")
    assert not Path("env").exists()


def test_a_machine_without_python_gets_one_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert refusal(install(THIS, PATH=str(tmp_path))).startswith(f"Install Python {THIS},")


def test_a_system_without_a_build_gets_one_line_and_nothing_is_compiled():
    wheel("py3-none-win_amd64")
    with zipfile.ZipFile("wheels/thing-1.zip", "w") as source:
        source.writestr("thing-1/setup.py", f"open({str(Path('built').resolve())!r}, 'w')")
    assert "a library has no build for this system" in refusal(install(THIS))
    assert not Path("built").exists()
