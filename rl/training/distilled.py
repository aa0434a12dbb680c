"""The record that `upslope distill` keeps beside its checkpoints, so that the adapter outlives the runs behind it."""

from pathlib import Path
from typing import Annotated, Any

import msgspec

from upslope.envs import files

RECORD = "distilled.json"


class Prompting(msgspec.Struct, frozen=True):
    """The settings with which edits were asked for."""

    edit: Annotated[str, msgspec.Meta(pattern=r"^\w+$")] | None  # Never a plug-in: an adapter must not bring code.
    details: bool
    system: str | None


class Record(msgspec.Struct):
    tasks: dict[str, str]  # Those that the edits were made for: the digest of each, by its id.
    programs: list[str]  # The fingerprints of the edits' parents and children.
    teachers: list[str]  # The models that wrote the edits.
    prompting: Prompting  # That of most of the edits.
    checkpoint: str | None  # The adapter that the training started from.
    digest: str  # Of the edits and the settings. Only the same ones continue the training.


def read(folder: Path) -> Record | None:
    if not (folder / RECORD).exists():
        return None
    return files.read(folder / RECORD, lambda text: msgspec.json.decode(text, type=Record))


def prompting(adapter: Path) -> dict[str, Any]:
    """The settings that ask a distilled adapter for what it has learnt. Any other adapter has none."""
    if not (record := read(adapter.parent.parent)):
        return {}
    settings = msgspec.structs.asdict(record.prompting) | {"thinking": False}
    return {name: value for name, value in settings.items() if value is not None}
