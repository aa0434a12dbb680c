"""Harbor's task folders, without a container.

The files that the task's images would hold are laid out in a folder, which is then scored as a repository. Nothing is
installed: the packages that the task asks for must be on this machine already.
"""

import hashlib
import json
import re
import shlex
import shutil
import subprocess
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from upslope.envs import files
from upslope.envs.errors import UserError
from upslope.envs.formats import native, repository
from upslope.envs.repository import checkout
from upslope.envs.task import Task

PLAIN_IMAGE = re.compile(r"(docker\.io/)?(library/)?(ubuntu|debian|python|gcc|buildpack-deps)(:|@|$)|.*/t-bench/")
USUAL_FOLDER = PurePosixPath("/app")
SYSTEM_FOLDERS = {"bin", "dev", "etc", "lib", "proc", "sbin", "sys", "usr", "var"}
INSTALL = re.compile(
    r"(?:\w+=\S+ )*(?:(apt(?:-get)?)(?: -\S+)* install|(?:uv |python3? -m )?pip3? install|uv add)\b(.*)"
)
HOUSEKEEPING = re.compile(
    r"apt(-get)?\b|rm -rf /var/|curl .*astral\.sh|(source|\.) .*(\.local/bin/env|activate)|uv (venv|init)\b"
)
UVX = re.compile(r"\buvx((?:\s+(?:--with|-w|--python|-p)[ =]\S+)*)\s+(\w+)")
NOT_NEEDED = {
    "curl",
    "ca-certificates",
    "pip",
    "python3-pip",
    "python3-venv",
    "uv",
    "pytest-json-ctrf",
    "tmux",
    "asciinema",
}
READ_REWARD = "{ tr -d '\\n' </logs/verifier/reward.json || cat /logs/verifier/reward.txt; } 2>/dev/null"
HAS_PACKAGES = (
    "import sys, importlib.metadata as m\nprint(*[n for n in sys.argv[1:] if not list(m.distributions(name=n))])"
)


@dataclass
class Image:
    """What the Dockerfiles ask for."""

    workdir: PurePosixPath = USUAL_FOLDER
    copies: dict[str, Path] = field(default_factory=dict)  # By their paths in the container, without the first slash.
    variables: dict[str, str] = field(default_factory=dict)
    setup: list[str] = field(default_factory=list)
    system_packages: set[str] = field(default_factory=set)
    python_packages: set[str] = field(default_factory=set)


def recognises(folder: Path) -> bool:
    has_parts = (folder / "tests" / "test.sh").is_file() or (folder / "steps").is_dir()
    return has_parts and (folder / "task.toml").is_file() and not (folder / "evaluate.py").exists()


def load(folder: Path, params: Mapping[str, Any], data: list[str]) -> Task:
    config, image = files.read(folder / "task.toml", tomllib.loads), Image()
    try:
        _refuse_services(folder, config)
        for context in (folder / "environment", folder / "tests"):
            _read_dockerfile(context, image)
        _copy(folder / "tests", ["."], PurePosixPath("/tests"), image)
        script = "\n".join(_without_installs(line, image) or ":" for line in _lines(folder / "tests" / "test.sh"))
        _check_packages(image)
    except ValueError as need:
        raise UserError(f"The Harbor task {folder} cannot run here without a container: it needs {need}.") from None
    if not (solution := str(params.get("solution") or "")):
        raise UserError(f"Name the files that solve {folder.name}, as in --param solution={image.workdir}/solution.py.")
    edit = [str(image.workdir / name.strip()).lstrip("/") for name in solution.split(",")]
    environment, verifier = config.get("environment", {}), config.get("verifier", {})
    variables = image.variables | environment.get("env", {}) | verifier.get("env", {})
    prelude = "".join(f'export {name}="{value}"\n' for name, value in variables.items())
    scripts = {
        "tests/test.sh": script,
        "setup.sh": "\n".join(["set -e", prelude, *image.setup]),
        "verify.sh": f"{prelude}cd {image.workdir} && bash /tests/test.sh >&2\n{READ_REWARD}",
    }
    root = _laid_out(image, scripts, edit)
    table = {
        "statement": files.read(folder / "instruction.md").strip(),
        "direction": "max",
        "params": {"solution": solution},
        "limits": {"seconds": verifier.get("timeout_sec", 600)},
        "repository": {"path": str(root), "edit": edit, "setup": "bash setup.sh", "measure": "bash verify.sh"},
    }
    spec = native.make_spec(repository.with_defaults(table), [folder], str(folder / "task.toml"))
    texts = {name: checkout.text_of(root / name) for name in edit}
    depends = sorted({str(path.relative_to(folder)) for path in image.copies.values()})
    return repository.make_task(folder, spec, texts, depends, adapter="harbor")


def _refuse_services(folder: Path, config: dict[str, Any]) -> None:
    environment = config.get("environment", {})
    has_dockerfile = (folder / "environment" / "Dockerfile").is_file()
    variables = [*environment.get("env", {}).values(), *config.get("verifier", {}).get("env", {}).values()]
    needs = {
        "several steps of an agent": config.get("steps"),
        "other containers": environment.get("mcp_servers") or any(folder.glob("environment/docker-compose.y*ml")),
        "an accelerator": environment.get("gpus") or environment.get("tpu"),
        "Windows": environment.get("os") == "windows",
        f"the image {environment.get('docker_image')}": environment.get("docker_image") and not has_dockerfile,
        "secrets from your environment": any(re.fullmatch(r"\$\{\w+\}", str(value)) for value in variables),
    }
    for need in (need for need, is_needed in needs.items() if is_needed):
        raise ValueError(need)


def _lines(path: Path) -> list[str]:
    """Lines that a backslash continues are joined."""
    return re.sub(r"\\[ \t]*\n(?:\s*#.*\n)*", " ", files.read(path)).splitlines()


def _read_dockerfile(context: Path, image: Image) -> None:
    lines = _lines(context / "Dockerfile") if (context / "Dockerfile").is_file() else []
    for instruction, rest in re.findall(r"^\s*([A-Za-z]+)\s+(.*)", "\n".join(lines), re.MULTILINE):
        if "<<" in rest:
            raise ValueError("a Dockerfile's here-document")
        words = json.loads(rest) if rest.startswith('["') else shlex.split(rest)
        names = [word for word in words if not word.startswith("--")]
        match instruction.upper():
            case "FROM" if not PLAIN_IMAGE.match(names[0]):
                raise ValueError(f"the image {names[0]}")
            case "WORKDIR":
                image.workdir /= names[0]
                image.setup.append(f"mkdir -p {image.workdir} && cd {image.workdir}")
            case "ENV" | "ARG" if "=" in words[0]:
                image.variables |= dict(word.split("=", 1) for word in words)
            case "ENV":
                image.variables[words[0]] = " ".join(words[1:])
            case "COPY" if "--from=" in rest and "astral-sh/uv" not in rest:
                raise ValueError("files from another image")
            case "COPY" | "ADD" if "--from=" not in rest:
                is_folder = names[-1].endswith(("/", ".")) or len(names) > 2
                _copy(context, names[:-1], image.workdir / names[-1], image, is_folder)
            case "RUN":
                image.setup.append(f"( {_without_installs(rest, image) or ':'}\n)")


def _copy(context: Path, patterns: list[str], target: PurePosixPath, image: Image, is_folder: bool = True) -> None:
    for pattern in patterns:
        if not (sources := [context] if Path(pattern) == Path() else sorted(context.glob(pattern))):
            raise ValueError(f"{pattern}, which is not in its folder")
        for source in sources:
            inside = {target / path.relative_to(source): path for path in sorted(source.rglob("*")) if path.is_file()}
            places = inside if source.is_dir() else {target / source.name if is_folder else target: source}
            for place, path in places.items():
                if place.parts[1] in SYSTEM_FOLDERS or not path.resolve().is_relative_to(context.resolve()):
                    raise ValueError(f"a file in /{place.parts[1]}")
                image.copies[str(place).lstrip("/")] = path


def _without_installs(line: str, image: Image) -> str:
    """A line of shell without the commands that install packages. Those are noted instead."""

    def as_module(found: re.Match[str]) -> str:
        image.python_packages.update([found[2], *_names(re.findall(r"(?:--with|-w)[ =](\S+)", found[1]))])
        return f"python3 -m {found[2]}"

    kept = []
    for command in line.split("&&"):
        if install := INSTALL.match(plain := " ".join(command.split())):
            words = shlex.split(re.split(r"[;|]|\s\d?>", install[2])[0], comments=True)
            if "-r" in words:
                listed = [
                    path for path in image.copies.values() if path.name == Path(words[words.index("-r") + 1]).name
                ]
                words = [line for path in listed[:1] for line in _lines(path)]
            (image.system_packages if install[1] else image.python_packages).update(_names(words))
        elif not HOUSEKEEPING.match(plain):
            kept.append(re.sub(r"\buv run |--ctrf[ =]\S+", "", UVX.sub(as_module, command)))
    return "&&".join(kept) if line.strip() else " "


def _names(words: list[str]) -> Iterator[str]:
    return (found[1] for word in words if (found := re.match(r"['\"]?([A-Za-z][\w.+-]*)(?![\w.+-]*:)", word)))


def _check_packages(image: Image) -> None:
    """Versions are not compared."""

    def is_installed(name: str) -> bool:
        if shutil.which(name) or (name == "build-essential" and shutil.which("g++")):
            return True
        return bool(shutil.which("dpkg")) and not subprocess.run(["dpkg", "-s", name], capture_output=True).returncode

    if missing := [name for name in sorted(image.system_packages - NOT_NEEDED) if not is_installed(name)]:
        raise ValueError(f"the system's packages {', '.join(missing)}")
    if wanted := sorted(image.python_packages - NOT_NEEDED):
        if not (python := shutil.which("python3")):
            raise ValueError("python3")
        if lacking := subprocess.check_output([python, "-c", HAS_PACKAGES, *wanted], text=True).split():
            raise ValueError(f"{', '.join(lacking)} for {python}")


def _laid_out(image: Image, scripts: dict[str, str], solution: list[str]) -> Path:
    """A folder in the user's cache that stands for the container's root."""
    key = repr([scripts, solution, {name: files.digest(path) for name, path in image.copies.items()}])
    with files.made_once(
        root := files.cache_folder() / "harbor" / hashlib.sha256(key.encode()).hexdigest()[:24]
    ) as new:
        for name in [*image.copies, *scripts, *solution, "logs/verifier/keep", f".{image.workdir}/keep"] if new else ():
            assert new
            if not (place := new / name).resolve().is_relative_to(new.resolve()):
                raise UserError(f"{name} lies outside the task's container.")
            place.parent.mkdir(parents=True, exist_ok=True)
            if name in image.copies and name not in scripts:
                shutil.copy(image.copies[name], place)
            elif name in scripts or name in solution:
                place.write_text(scripts.get(name, ""))
    return root
