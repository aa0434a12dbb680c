"""Settings as flags. The schema in rl/config.py gives their names, help and checks."""

import argparse
import json
from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec.inspect import BoolType, DictType, ListType, LiteralType, Metadata, StructType, UnionType

from upslope.envs.errors import UserError
from upslope.rl.config import Config, Settings, gather, preset_names

_SCHEMA = msgspec.inspect.type_info(Config)
assert isinstance(_SCHEMA, StructType)
FIELDS = {field.encode_name: field.type for field in _SCHEMA.fields}
METAVARS = {"task": "TASK", "data": "PATH", "out": "RUN", "from": "RUN", "model": "MODEL", "checkpoint": "PATH"}
METAVARS |= {"endpoint": "URL", "vllm_server": "URL", "ray": "ADDRESS", "target": "SCORE"}
METAVARS |= {"words": "FILE", "embedder": "MODEL", "code_model": "MODEL", "code_endpoint": "URL", "report_to": "NAME"}
METAVARS |= {"key_variable": "NAME"}


def add_settings(parser: argparse.ArgumentParser, names: Iterable[str]) -> None:
    for name in names:
        described = next(kind for kind in _alternatives(FIELDS[name]) if isinstance(kind, Metadata))
        kind = _alternatives(described.type)[0]
        options: dict[str, Any] = {"metavar": METAVARS.get(name, "N")}
        if isinstance(kind, ListType | DictType):
            options = {"metavar": METAVARS.get(name, "NAME=VALUE"), "nargs": "+", "action": "extend"}
        elif isinstance(kind, BoolType):
            options = {"action": argparse.BooleanOptionalAction}
        elif isinstance(kind, LiteralType):
            options = {"metavar": "|".join(map(str, kind.values)), "type": str.lower}
        text = (described.extra_json_schema or {})["description"]
        parser.add_argument(f"--{name.replace('_', '-')}", dest=name, default=argparse.SUPPRESS, help=text, **options)


def add_files(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--preset", metavar="NAME", help=f"settings to start from: {', '.join(preset_names())}")
    parser.add_argument("--config", metavar="FILE", help="a YAML file of settings, which flags override")


def settings(args: argparse.Namespace) -> Settings:
    flags = {name: value for name, value in vars(args).items() if name in FIELDS}
    for name in flags.keys() & {"param", "request", "shaping", "vllm"}:
        pairs = dict(_pair(name, word) for word in flags[name])
        # A parameter is converted to the type that its task declares.
        flags[name] = pairs if name == "param" else {key: _json_or_text(value) for key, value in pairs.items()}
    return gather(getattr(args, "preset", None), getattr(args, "config", None), flags)


def count(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= 1000:
        raise argparse.ArgumentTypeError("it must be a whole number between 1 and 1,000")
    return int(text)


def add_task(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="TASK", help="a built-in id or a task folder")
    add_settings(parser, ["param", "data", "timeout", "sandbox"])


def _alternatives(kind: Any) -> list[Any]:
    return list(kind.types) if isinstance(kind, UnionType) else [kind]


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
