"""Settings as flags. The schema in rl/config.py gives their names, help and checks."""

import argparse
import json
from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec.inspect import BoolType, DictType, ListType, LiteralType, Metadata, UnionType

from upslope.envs.errors import UserError
from upslope.rl import options, presets, registry
from upslope.rl.config import SECTIONS, Config, Settings

COMMON = (
    "task",
    "data",
    "model",
    "endpoint",
    "out",
    "from",
    "steps",
    "minutes",
    "parents",
    "samples",
    "preset",
    "config",
)
METAVARS = {"task": "TASK", "data": "PATH", "out": "RUN", "from": "RUN", "model": "MODEL", "checkpoint": "PATH"}
METAVARS |= {
    "endpoint": "URL",
    "vllm_server": "URL",
    "ray": "ADDRESS",
    "target": "SCORE",
    "system": "TEXT",
    "cost": "DOLLARS",
}
METAVARS |= {"words": "FILE", "embedder": "MODEL", "code_model": "MODEL", "code_endpoint": "URL"}
METAVARS |= dict.fromkeys(["key_variable", "report_to", "preset", *options.PLUGINS], "NAME")


def add_settings(parser: argparse._ActionsContainer, names: Iterable[str]) -> None:
    for name in names:
        if name == "config":
            parser.add_argument("--config", metavar="FILE", help="a YAML file of settings, which flags override")
        else:
            parser.add_argument(options.flag(name), dest=name, default=argparse.SUPPRESS, **_described(name))


def add_in_sections(parser: argparse.ArgumentParser, names: Iterable[str]) -> None:
    """Lead with the settings that most people need, and group the others as the manual does."""
    names = list(names)
    parser.usage = "%(prog)s --task TASK [settings]"
    add_settings(parser.add_argument_group("common settings"), [name for name in COMMON if name in (*names, "config")])
    sections: dict[str, list[str]] = {}
    title = ""
    for name in options.fields():
        title = SECTIONS.get(name, title) if name in Config.__struct_encode_fields__ else "small models"
        if name in names and name not in COMMON:
            sections.setdefault(title, []).append(name)
    for title, members in sections.items():
        add_settings(parser.add_argument_group(title), members)


def add_task(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="TASK", help="a built-in id or a task folder")
    add_settings(parser, ["param", "data", "timeout", "format", "sandbox"])


def typed(args: argparse.Namespace) -> Settings:
    """The settings on the command line, as `upslope.api` takes them."""
    known = {*options.fields(), "config"}
    flags = {name: value for name, value in vars(args).items() if name in known and value is not None}
    for name in flags.keys() & {"param", "request", "shaping", "vllm", "chat_template_kwargs"}:
        pairs = dict(_pair(name, word) for word in flags[name])
        # A parameter stays text here. It is converted to the type that its task declares.
        flags[name] = pairs if name == "param" else {key: _json_or_text(value) for key, value in pairs.items()}
    return flags


def count(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= 1000:
        raise argparse.ArgumentTypeError("it must be a whole number between 1 and 1,000")
    return int(text)


def _described(name: str) -> dict[str, Any]:
    field = options.fields()[name]
    kind = msgspec.inspect.type_info(field.type)
    while isinstance(kind, Metadata | UnionType):
        kind = kind.type if isinstance(kind, Metadata) else kind.types[0]
    text = field.help
    if name in registry.KINDS:
        text += f": {', '.join(registry.built_in(name))}, or your own as FILE.py:NAME"
    elif name == "preset":
        text += f": {', '.join(presets.paths())}"
    if name == "price":
        return {"help": text, "metavar": ("IN", "OUT"), "nargs": 2}
    if isinstance(kind, ListType | DictType):
        return {"help": text, "metavar": METAVARS.get(name, "NAME=VALUE"), "nargs": "+", "action": "extend"}
    if isinstance(kind, BoolType):
        return {"help": text, "action": argparse.BooleanOptionalAction}
    if isinstance(kind, LiteralType):
        return {"help": text, "metavar": "|".join(map(str, kind.values)), "type": str.lower}
    return {"help": text, "metavar": METAVARS.get(name, "N")}


def _pair(flag: str, word: str) -> tuple[str, str]:
    name, equals, value = word.partition("=")
    if not equals:
        raise UserError(f"--{flag} takes NAME=VALUE, not '{word}'.")
    return name.strip(), value.strip()


def _json_or_text(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text
