"""What a run remembers of the user's plug-ins, so that it can find them again and notice a change."""

import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from upslope.buffers.database import Database
from upslope.envs import plugins
from upslope.rl import registry
from upslope.rl.config import Settings
from upslope.rl.options import PLUGINS
from upslope.rl.registry import Plugin


class Record(NamedTuple):
    name: str
    file: str | None
    digest: str | None  # The code itself is not stored. It may hold a key, and runs get shared.


def describe(settings: Settings) -> dict[str, Record]:
    """The user's own plug-ins among some settings, by their kind. This loads them."""
    names = {kind: settings[kind] for kind in PLUGINS if registry.is_custom(settings.get(kind))}
    loaded = {kind: registry.load(kind, name) for kind, name in names.items()}
    return {
        kind: Record(each.name, str(each.file) if each.file else None, each.digest()) for kind, each in loaded.items()
    }


def stored(db: Database) -> dict[str, Record]:
    return db.fact("plugins", dict[str, Record], missing="{}")


def make_importable(records: Mapping[str, Record]) -> None:
    """A `module:name` may have been found in the folder where the run began, which need not be the working folder."""
    for name, file, _ in records.values():
        module = name.rpartition(":")[0]
        if file and module != plugins.OBJECT and not module.endswith(".py"):
            root = Path(file).parents[module.count(".") + (Path(file).stem == "__init__")]
            if str(root) not in sys.path:
                sys.path.append(str(root))


def is_same(before: Record | None, now: Record | None) -> bool:
    """Whether another name means the same plug-in: its file has moved, or an object has been given a file."""
    if not before or not now or _function(before.name) != _function(now.name):
        return False
    return before.digest == now.digest or before.file == now.file or before.name.startswith(plugins.OBJECT)


def changes(before: Mapping[str, Record], now: Mapping[str, Record]) -> Iterator[str]:
    """A user may well have to mend a plug-in in the middle of a run, so a change is reported and not refused."""
    for kind in before.keys() & now.keys():
        if before[kind].digest != now[kind].digest:
            label = Plugin(kind, now[kind].name, None).label
            yield f"{label} has changed since the run last used it. The run goes on with the new code."


def _function(name: str) -> str:
    return name.rpartition(":")[2].partition(" ")[0]
