"""Finds the interpreters and compilers that some commands need, wherever the user has installed them.

The sandbox may read an installation's programs and libraries. It never gets the rest of a home folder, where tools keep
their credentials.
"""

import os
import re
import shutil
import subprocess
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from upslope.envs.sandbox.channel import PLAIN_ENVIRONMENT

TOOLS = {"python": "python python3", "rust": "cargo rustc cc", "go": "go", "java": "java javac", "julia": "julia"}
TOOLS |= dict.fromkeys(["c", "cpp"], "cc c++ gcc g++ clang clang++ make cmake ninja")
TOOLS |= dict.fromkeys(["javascript", "typescript"], "node npm")
# Version managers put a stand-in on the PATH. These commands print the file that it stands for.
REAL_PATHS = {
    r"python[\d.]*": ["-c", "import sys; print(sys.executable)"],
    "node": ["-p", "process.execPath"],
    "rustc": ["--print", "sysroot"],
}
SYSTEM = """/proc/cpuinfo /proc/meminfo /proc/stat /sys/devices/system/cpu /etc/ld.so.conf.d /etc/ssl/openssl.cnf
/etc/mime.types /etc/os-release"""
PARTS = ("bin", "lib", "lib64", "libexec", "pyvenv.cfg")
MORE_PARTS = ("include", "share", "conf", "pkg", "src", "go.env", "VERSION", "*-linux-gnu")
OFFLINE = {"CARGO_NET_OFFLINE": "true", "UV_NO_SYNC": "1", "UV_OFFLINE": "1", "GOFLAGS": "-buildvcs=false"}


class Toolchain(NamedTuple):
    readable: list[str]
    environment: dict[str, str]
    python: str | None


def find(commands: str, languages: Collection[str], folder: Path, libraries: Collection[Path] = ()) -> Toolchain:
    """`folder` is where a version manager looks for its settings. A virtual environment among `libraries` is active."""
    own = [path / ("bin" if path.name != "node_modules" else ".bin") for path in libraries]
    path = [*map(str, own), *filter(os.path.isabs, os.get_exec_path())]
    words = re.findall(r"(?:^|[;&|(\n])\s*(?:\w+=\S*\s+)*([\w/.~+-]+)", commands)  # The first of each command.
    names = [*map(os.path.expanduser, words), *(name for each in languages for name in TOOLS.get(each, "").split())]
    names += ["rustc"] * ("cargo" in names) + ["python3"] * ("pytest" in names)
    for name in dict.fromkeys(names):
        if (tool := _which(name, path)) and (real := _real_folder(tool, folder)):
            path.insert(path.index(str(tool.parent)) if str(tool.parent) in path else 0, real)
    tools = [tool for name in names if (tool := _which(name, path))]
    readable = {*libraries, *(part for tool in tools for part in _installation(tool))}
    readable |= {*Path("/etc").glob("python3*"), *Path("/etc").glob("java-*")}
    readable |= set(cargo_downloads()) if "cargo" in names else set()
    open_folders = [Path("/usr"), Path("/bin"), *readable]
    path = [each for each in dict.fromkeys(path) if any(map(Path(each).is_relative_to, open_folders))]
    environment = PLAIN_ENVIRONMENT | OFFLINE | {"PATH": os.pathsep.join(path), "LANG": "C.UTF-8", "USER": "upslope"}
    python = next((str(tool) for tool in tools if re.fullmatch(r"python[\d.]*", tool.name)), None)
    return Toolchain(sorted(map(str, readable)) + SYSTEM.split(), environment, python)


def cargo_downloads() -> list[Path]:
    home = Path(os.environ.get("CARGO_HOME") or Path.home() / ".cargo")
    return [path for path in (home / "registry", home / "git") if path.is_dir()]


def import_paths(toolchain: Toolchain, checkout: Path) -> list[str]:
    """The folders of the checkout that an editable install points to. The private copy has to stand in for them."""
    inside = rf"{re.escape(str(checkout))}(?:/[^'\"\n]*)?(?=['\"\n]|$)"
    found = []
    for library in (Path(path) for path in toolchain.readable if path.endswith("/lib")):
        for file in sorted(library.glob("python*/site-packages/*.pth")):
            found += re.findall(inside, file.read_text(errors="replace"))
        for file in sorted(library.glob("python*/site-packages/*editable*.py")):  # These name each package itself.
            found += map(os.path.dirname, re.findall(inside, file.read_text(errors="replace")))
    return [os.path.relpath(path, checkout) for path in dict.fromkeys(found) if Path(path).is_relative_to(checkout)]


def _which(name: str, path: list[str]) -> Path | None:
    found = shutil.which(name, path=os.pathsep.join(path)) if "/" not in name or os.path.isabs(name) else None
    return Path(found) if found else None


def _real_folder(tool: Path, folder: Path) -> str | None:
    for pattern, arguments in REAL_PATHS.items():
        if re.fullmatch(pattern, tool.name) and (tool.parent.name == "shims" or tool.name == "rustc"):
            printed = subprocess.run([tool, *arguments], cwd=folder, capture_output=True, text=True).stdout.strip()
            return printed and (f"{printed}/bin" if tool.name == "rustc" else os.path.dirname(printed))
    return None


def _installation(tool: Path) -> Iterator[Path]:
    real = tool.resolve()
    base = [(each.parent / "python").resolve() for each in (tool, real) if (each.parents[1] / "pyvenv.cfg").exists()]
    for file in {tool, real, *base}:
        prefix = file.parents[1]
        if file.is_relative_to("/usr") or file.is_relative_to("/bin"):  # The sandbox has rules of its own for these.
            continue
        yield file
        if file.parent.name == "bin":
            is_personal = prefix in (Path.home(), Path.home() / ".local")
            yield from (path for part in PARTS + MORE_PARTS * (not is_personal) for path in prefix.glob(part))
