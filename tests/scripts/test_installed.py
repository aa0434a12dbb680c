"""The package as users install it: it trains from any folder, even beside an `envs` of their own."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from helpers import ROOT, need


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_trains_outside_the_checkout(tmp_path, tiny, source):
    copy = tmp_path / "source"
    anywhere = shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__")
    shutil.copytree(
        ROOT, copy, ignore=lambda at, names: anywhere(at, names) | ({"runs"} if Path(at) == ROOT else set())
    )
    if source == "wheel":
        run(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", copy)  # By way of an sdist.
        (package,) = (tmp_path / "dist").glob("*.whl")
    else:
        need("git")
        for command in (
            ["init"],
            ["add", "."],
            ["-c", "user.name=A", "-c", "user.email=a@example.org", "commit", "-mx"],
        ):
            run("git", *command, cwd=copy)
        package = f"git+{copy.as_uri()}"
    run(sys.executable, "-m", "venv", "--without-pip", "env")
    run(sys.executable, "-m", "pip", "--python", "env/bin/python", "install", "--no-deps", package)
    shutil.rmtree(copy)
    # The dependencies are linked in, to save installing gigabytes again. The sandbox does not follow symbolic links.
    (libraries,) = Path("env/lib").resolve().glob("python*/site-packages")
    for library in Path(sysconfig.get_path("purelib")).iterdir():
        wanted = "upslope" not in library.name and not (libraries / library.name).exists()
        if wanted and subprocess.run(["cp", "-al", library, libraries], capture_output=True).returncode:
            run("cp", "-af", library, libraries)
    for name in ("envs", "rl", "buffers", "scripts"):
        Path("work", name).mkdir(parents=True)
        Path("work", name, "__init__.py").write_text("raise SystemExit('This is the user\\'s own package.')")
    options = {"cwd": "work", "env": os.environ | {"PYTHONPATH": str(tmp_path / "work")}}
    upslope = tmp_path / "env/bin/upslope"
    assert str(libraries) in run(
        tmp_path / "env/bin/python", "-c", "import upslope; print(upslope.__file__)", **options
    )
    run(upslope, "new", "mine", **options)
    command = ["train", "--task", "circle-packing", "cache", "mine", "--model", tiny, "--steps", 1, "--json"]
    summary = json.loads(run(upslope, *command, **options))
    assert summary["attempts"] == 24 and Path("work", summary["checkpoint"], "adapter_model.safetensors").exists()
