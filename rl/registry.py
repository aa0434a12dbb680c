"""Finds plug-ins by a name, `module:name` or `file.py:name`, checks them, and gives them what they ask for."""

import hashlib
import importlib
import inspect
import sqlite3
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from upslope.envs import files, plugins
from upslope.envs.errors import UserError, suggest


class Kind(NamedTuple):
    arguments: tuple[str, ...]  # What its simple form, a function, is called with.
    each_call: tuple[str, ...] = ()  # What else that function may ask for.
    services: tuple[str, ...] = ()  # What either form may ask for, beside the settings.
    methods: Mapping[str, tuple[str, ...]] = {}  # Those of its full form, if it has one, with their arguments.


KINDS = {
    "sampler": Kind(
        ("population", "random"), methods={"draw": ("random", "turn"), "add": ("entry",), "remove": ("id",)}
    ),
    "prompt": Kind(
        ("task", "parent", "others"),
        each_call=("random", "code", "prefill", "notes", "fits", "instructions"),
        services=("tasks", "programs", "solution", "policy", "open_generator", "problems"),
        methods={"questions": ("parents",)},
    ),
    "edit": Kind(("task", "parent", "random"), services=("tasks", "programs", "solution")),
    "generator": Kind(("request",), services=("actor",), methods={"generate": ("requests",), "size": ("prompt",)}),
    "refiner": Kind(("children", "trials"), services=("tasks", "programs", "solution")),
    "reward": Kind(("parent", "children"), each_call=("task", "standings"), services=("tasks", "programs", "solution")),
    "advantage": Kind(("rewards",)),
}
BUILT_IN = {
    "sampler": {
        "rank": "upslope.buffers.samplers.rank:Rank",
        "diverse": "upslope.buffers.samplers.rank:Diverse",
        "islands": "upslope.buffers.samplers.islands:Islands",
        "puct": "upslope.buffers.samplers.puct:Puct",
        "pareto": "upslope.buffers.samplers.pareto:Pareto",
        "seeds": "upslope.buffers.samplers.seeds:Seeds",
        "imported": "upslope.buffers.samplers.imported:Imported",
    },
    "prompt": {"standard": "upslope.rl.prompts.standard:prompt", "ideation": "upslope.rl.ideation.prompt:Ideation"},
    "edit": {name: f"upslope.rl.edits.{name}:edit" for name in ("functions", "diff", "rewrite")},
    "generator": {
        "transformers": "upslope.rl.generators.local:Transformers",
        "vllm": "upslope.rl.generators.vllm:Vllm",
        "endpoint": "upslope.rl.generators.endpoint:Endpoint",
    },
    "refiner": {"none": "upslope.rl.refining:none"},
    "reward": {
        "rank": "upslope.rl.rewards.rank:reward",
        "pareto": "upslope.rl.rewards.pareto:reward",
        "gain": "upslope.rl.rewards.gain:gain",
        "progress": "upslope.rl.rewards.gain:progress",
        "score": "upslope.rl.rewards.score:ScoreReward",
    },
    "advantage": {name: f"upslope.rl.rewards.advantages:{name}" for name in ("standard", "centred", "entropic")},
    "waypoints": {"rewrite": "upslope.rl.ideation.waypoints:Waypoints"},  # How ideation asks, by the edit format.
}


@dataclass(frozen=True)
class Extension:
    """A folder of `rl/` that brings plug-ins, settings and presets. Its extension.py has one as `EXTENSION`."""

    plugins: Mapping[str, Mapping[str, str]]
    settings: type[msgspec.Struct]
    presets: Path
    expand: Callable[[dict[str, Any]], dict[str, Any]]  # Spells out its shorthands in one layer of settings.
    choose_preset: Callable[..., str | None]  # Given the model's size, the tasks, and what the user asks for.
    arms: Mapping[str, dict[str, Any]]  # More kinds of arm for a study, each with its settings.
    check_task: Callable[..., list[tuple[str, str]]]  # Rows for `upslope check`.
    in_brief: Callable[[str], str]  # Shortens the code that its edits write, for the report.


@cache
def extensions() -> list[Extension]:
    found = [path for path in sorted(Path(__file__).parent.glob("*/extension.py")) if path.is_file()]
    return [importlib.import_module(f"upslope.rl.{path.parent.name}.extension").EXTENSION for path in found]


def built_in(kind: str) -> dict[str, str]:
    tables = [BUILT_IN, *(extension.plugins for extension in extensions())]
    return {name: place for table in tables for name, place in table.get(kind, {}).items()}


def is_custom(name: str | None) -> bool:
    return ":" in (name or "")


def check_name(kind: str, name: str) -> None:
    if not is_custom(name) and name not in built_in(kind):
        advice = f"Name the function too: {name}:NAME." if name.endswith(".py") else suggest(name, built_in(kind))
        raise UserError(
            f"There is no {kind} called '{name}'. {advice} Your own is named as FILE.py:NAME or MODULE:NAME."
        )


def load(kind: str, name: str) -> "Plugin":
    check_name(kind, name)
    return Plugin(kind, name, plugins.load(kind, built_in(kind).get(name, name)))


@dataclass(frozen=True)
class Plugin:
    """A function, a class, or an object that the user has already made."""

    kind: str
    name: str
    target: Any

    @property
    def label(self) -> str:
        shown = self.name.removeprefix(f"{plugins.OBJECT}:").removesuffix(f" ({self.kind})")
        return f"The {self.kind} {shown}"

    @property
    def is_full_form(self) -> bool:
        return any(hasattr(self.target, method) for method in list(KINDS[self.kind].methods)[:1])

    @property
    def has_actor(self) -> bool:
        """Whether a generator samples a model that we load."""
        return "actor" in self.options

    @property
    def options(self) -> set[str]:
        """The names of all that it asks for."""
        parts = [self.target, self._method("__call__"), getattr(self.target, "describe", None)]
        return {name for part in parts for name in plugins.options_of(part)}

    def check(self, settings: Iterable[str]) -> None:
        """Refuse a plug-in that could not be called, before any work is done."""
        kind = KINDS[self.kind]
        offered = [*settings, *kind.services]
        if inspect.isclass(self.target):
            plugins.check_signature(f"{self.label}, as a class,", self.target, (), offered)
        if not self.is_full_form:
            function = self._method("__call__") if inspect.isclass(self.target) else self.target
            if function is None:
                raise UserError(f"{self.label} is a class, so it needs `__call__(self, {', '.join(kind.arguments)})`.")
            return plugins.check_signature(self.label, function, kind.arguments, [*offered, *kind.each_call])
        for name, arguments in kind.methods.items():
            if not (method := self._method(name)):
                raise UserError(f"{self.label} needs a method `{name}(self, {', '.join(arguments)})`.")
            plugins.check_signature(f"{self.label}, in its `{name}`,", method, arguments)

    def build(self, offered: Mapping[str, Any]) -> "Bound":
        instance = call(self.target, offered) if inspect.isclass(self.target) else self.target
        return Bound(self, instance, offered)

    def hook(self, name: str, offered: Mapping[str, Any]) -> Any:
        """Call an optional static method, such as `check` or `describe`."""
        return call(method, offered) if (method := getattr(self.target, name, None)) else None

    def digest(self) -> str | None:
        """Of its code, by which a change is noticed. A function of the calling script stands for itself alone."""
        if self.name.startswith(plugins.OBJECT):
            with suppress(OSError, TypeError):
                return hashlib.sha256(inspect.getsource(self._definition).encode()).hexdigest()
        return files.digest(self.file) if self.file and not self.name.startswith(plugins.OBJECT) else None

    @property
    def file(self) -> Path | None:
        where = self.name.rpartition(":")[0]
        return Path(where) if where.endswith(".py") else plugins.file_of(self._definition)

    @property
    def _definition(self) -> Any:
        target = getattr(self.target, "func", self.target)  # A partial's.
        return target if hasattr(target, "__qualname__") else type(target)

    def _method(self, name: str) -> Any:
        """A method as an instance would have it. The class stands in for `self`, since only the signature is read."""
        method = inspect.getattr_static(self.target, name, None)
        if inspect.isclass(self.target) and method is type.__dict__.get(name):
            return None
        if inspect.isclass(self.target) and inspect.isfunction(method):
            return method.__get__(self.target)
        return getattr(self.target, name, None)


@dataclass
class Bound:
    """A plug-in that is ready to be called."""

    plugin: Plugin
    instance: Any
    offered: Mapping[str, Any]

    @cached_property
    def options(self) -> Sequence[str]:
        return list(plugins.options_of(self.instance))

    def __call__(self, *arguments: Any, **each_call: Any) -> Any:
        given = {name: self.offered[name] for name in self.options if name in self.offered}
        given |= {name: each_call[name] for name in self.options if name in each_call}
        return self.instance(*arguments, **given)

    def wrong_result(self, result: Any, wanted: str) -> UserError:
        return UserError(f"{self.plugin.label} must return {wanted}, but it returned {result!r:.200}.")


def call(function: Any, offered: Mapping[str, Any]) -> Any:
    return function(**{name: offered[name] for name in plugins.options_of(function) if name in offered})


@contextmanager
def blaming(loaded: Iterable[Plugin]) -> Iterator[None]:
    """Turn an exception that passed through a user's plug-in into one message that names it. Our own bugs stay so."""
    try:
        yield
    except (Exception, SystemExit) as error:
        frames = [frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)]
        suspects = [each for each in loaded if is_custom(each.name) and _ran(each, frames, anywhere_in_file=True)]
        if not suspects or isinstance(error, sqlite3.Error):
            raise
        culprit = next((each for each in suspects if _ran(each, frames, anywhere_in_file=False)), suspects[0])
        with plugins.blamed(f"{culprit.label} failed"):
            raise


def _ran(plugin: Plugin, frames: Sequence[Any], anywhere_in_file: bool) -> bool:
    code = getattr(inspect.unwrap(plugin._definition), "__code__", None)
    file, name = code.co_filename if code else str(plugin.file), plugin._definition.__qualname__
    return any(each.co_filename == file and (anywhere_in_file or each.co_qualname.startswith(name)) for each in frames)
