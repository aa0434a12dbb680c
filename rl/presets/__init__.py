"""A preset is a YAML file of settings that suit one kind of model, or that follow one paper."""

from pathlib import Path

from upslope.envs.errors import UserError, suggest
from upslope.rl import registry


def paths() -> dict[str, Path]:
    folders = [Path(__file__).parent, *(extension.presets for extension in registry.extensions())]
    return {path.stem: path for folder in folders for path in sorted(folder.glob("*.yaml")) if path.is_file()}


def path_of(name: str) -> Path:
    if name not in paths():
        raise UserError(f"There is no preset called '{name}'. {suggest(name, paths())}")
    return paths()[name]
