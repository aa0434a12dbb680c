"""What a user asks for: a preset, then a file of settings, then flags, each checked against the schema."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, get_args

import msgspec

from upslope.envs import files, plugins
from upslope.envs.errors import UserError
from upslope.rl import presets, registry
from upslope.rl.config import Config, Settings, as_settings

PLUGINS = (*registry.KINDS, "format")
CHOICES = {"loss", "strategy", "device", "dtype", "quantization", "sandbox"}


class Command(NamedTuple):
    """A request to train, search or ideate."""

    settings: Settings  # Only those that the user gave. defaults.py adds the rest.
    learns: bool = False
    # The settings that were given as flags, which must have an effect. It is None for the runs of a comparison, which
    # share their settings, and are checked together.
    flags: frozenset[str] | None = None


class Field(NamedTuple):
    name: str
    type: Any
    default: Any
    help: str
    needs: tuple[str, str] | None


@cache
def fields() -> dict[str, Field]:
    """Every setting by the name that users know, those of the extensions included."""
    found = {}
    structs: list[type[msgspec.Struct]] = [Config, *(extension.settings for extension in registry.extensions())]
    for struct in structs:
        defaults = msgspec.to_builtins(struct())
        for field in msgspec.structs.fields(struct):
            parts = [part for each in (field.type, *get_args(field.type)) for part in getattr(each, "__metadata__", ())]
            for meta in parts:
                if meta.description:
                    name = field.encode_name
                    found[name] = Field(name, field.type, defaults[name], meta.description, meta.extra["needs"])
    return found


def offered(config: Config) -> dict[str, Any]:
    """The settings as plug-ins are given them."""
    defaults = {name: field.default for name, field in fields().items()}
    return defaults | as_settings(config) | msgspec.structs.asdict(config)


def command(flags: Settings, learns: bool = False) -> Command:
    return Command(gather(flags), learns, frozenset(flags))


def gather(flags: Settings) -> Settings:
    """Flags override the file that `config` names, which overrides the preset."""
    given = checked({name: value for name, value in flags.items() if name != "config"}, "Options")
    if file := flags.get("config"):
        given = _overriding(read(Path(file).expanduser()), given)
    return {key: value for key, value in with_preset(given).items() if value is not None}


def with_preset(given: Settings) -> Settings:
    """If the user names a preset, its settings count as the user's own."""
    return _overriding(read(presets.path_of(given["preset"])), given) if given.get("preset") else given


def _overriding(lower: Settings, upper: Settings) -> Settings:
    """Task parameters are merged one by one."""
    params = lower.get("param", {}) | upper.get("param", {})
    return lower | upper | ({"param": params} if params else {})


def read(path: Path) -> Settings:
    return checked(files.read(path, parse_yaml), str(path), path.parent)


def checked(layer: Settings, where: str, folder: Path = Path()) -> Settings:
    """Some settings, each in its proper type. An error names `where` they came from.

    A plug-in's file is looked for in `folder`, and then in the working folder.
    """
    if isinstance(layer.get("preset"), str):
        layer = layer | {"preset": layer["preset"].strip().lower()}
    names = {kind: _plugin_name(kind, layer[kind], where, folder) for kind in PLUGINS if layer.get(kind) is not None}
    whole = msgspec.to_builtins(files.convert(layer | names, _schema(), where))
    layer = {key: whole[key] for key in layer}
    for extension in registry.extensions():
        layer = extension.expand(layer)
    return layer


def parse_yaml(text: str) -> Settings:
    return tidied(files.yaml_table(text))


def tidied(table: Mapping[Any, Any]) -> Settings:
    """Accept keys and choices as people type them: in any letter case, with dashes, and one item for a list."""
    table = {str(key).lower().replace("-", "_"): value for key, value in table.items() if value is not None}
    table |= {key: str(table[key]).lower() for key in table.keys() & CHOICES}
    return table | {key: [table[key]] for key in ("task", "data", "report_to") if isinstance(table.get(key), str)}


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


@cache
def _schema() -> type[msgspec.Struct]:
    described = [(name, field.type, field.default) for name, field in fields().items()]
    return msgspec.defstruct("Settings", described, forbid_unknown_fields=True)


def _plugin_name(kind: str, given: Any, where: str, folder: Path) -> str:
    if not isinstance(given, str):
        if not callable(given) and not any(hasattr(given, method) for method in ("draw", "generate", "questions")):
            raise UserError(f"{where}: the {kind} must be a name, a function or a class, and not {given!r:.60}.")
        return plugins.name_of(kind, given)
    if registry.is_custom(name := given.strip()):
        return plugins.with_whole_path(name, folder if (folder / name.rpartition(":")[0]).exists() else Path())
    name = name if name.endswith(".py") else name.lower()
    if kind in registry.KINDS:
        try:
            registry.check_name(kind, name)
        except UserError as error:
            raise UserError(f"{where}: {error}" if where != "Options" else error) from None
    return name
