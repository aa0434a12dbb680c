"""Finds the user's own functions and classes by `file.py:name` or `module:name`, and calls them.

Whatever goes wrong in such code is the user's to fix, so it becomes one message that names the plug-in.
"""

import importlib
import inspect
import os
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial, reduce
from pathlib import Path
from types import ModuleType
from typing import Any

from upslope.envs import files
from upslope.envs.errors import MachineError, UserError, suggest

OBJECT = "<object>"  # Stands in place of the module, for a plug-in that only the calling program can supply.
PACKAGE = Path(__file__).parents[1]
# The plug-ins that were passed to `upslope.api` as objects, by their names. Calls in other threads have their own.
objects: ContextVar[dict[str, Any]] = ContextVar("objects")


@contextmanager
def own_objects(passed: Mapping[str, Any] = {}) -> Iterator[None]:
    """Objects that are named within the block are forgotten after it, so that no later run gets one by mistake."""
    token = objects.set(dict(passed))
    try:
        yield
    finally:
        objects.reset(token)


def name_of(kind: str, plugin: Any) -> str:
    """Give an object the name under which a run records it, and under which `load` finds it."""
    named = plugin if hasattr(plugin, "__qualname__") else type(plugin)
    module = sys.modules.get(named.__module__) if named.__module__ != "__main__" else None
    if getattr(module, named.__qualname__, None) is plugin:
        return f"{named.__module__}:{named.__qualname__}"
    objects.get()[name := f"{OBJECT}:{named.__qualname__} ({kind})"] = plugin
    return name


def with_whole_path(name: str, start: Path = Path()) -> str:
    """A plug-in's name, as it can be found from any working folder."""
    file, _, attribute = name.rpartition(":")
    return f"{(start / Path(file).expanduser()).resolve()}:{attribute}" if file.endswith(".py") else name


def load(kind: str, name: str) -> Any:
    """`kind` is the setting that named the plug-in, such as `reward`."""
    where, _, attribute = name.rpartition(":")
    if where == OBJECT:
        if name not in objects.get({}):
            raise UserError(
                f"The run's {kind}, {attribute.removesuffix(f' ({kind})')}, was passed to `upslope.api` as an object. "
                f"Pass it again, or name it with --{kind} FILE.py:NAME."
            )
        return objects.get()[name]
    if where.endswith(".py") and not Path(where).expanduser().is_file():
        raise UserError(f"Cannot load the {kind} {name}: there is no file {where}.")
    with blamed(f"Cannot load the {kind} {name}"):
        path = Path(where).expanduser().resolve()
        module = _import_file(path, files.digest(path)) if where.endswith(".py") else _import_module(where)
    sys.modules[module.__name__] = module  # Another file of the same name may have been loaded meanwhile.
    try:
        return reduce(getattr, attribute.split("."), module)
    except AttributeError:
        own = [key for key, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__]
        raise UserError(
            f"Cannot load the {kind} {name}: {where} has no '{attribute}'. {suggest(attribute, own)}"
        ) from None


def options_of(plugin: Any) -> dict[str, inspect.Parameter]:
    """What a plug-in asks us for: a function's keyword-only parameters, or all those of a class's constructor."""
    parameters = inspect.signature(plugin).parameters.items() if callable(plugin) else []
    fixed = plugin.keywords if isinstance(plugin, partial) else {}
    kinds = ("KEYWORD_ONLY", "POSITIONAL_OR_KEYWORD") if inspect.isclass(plugin) else ("KEYWORD_ONLY",)
    return {name: parameter for name, parameter in parameters if parameter.kind.name in kinds and name not in fixed}


def check_signature(
    label: str, function: Any, arguments: Sequence[str], offered: Mapping[str, Any] | Sequence[str] = ()
) -> None:
    """Refuse a plug-in that cannot take these arguments, or that needs an option which we do not offer."""
    if not callable(function):
        raise UserError(f"{label} is not a function or a class: it is {function!r:.60}.")
    options = options_of(function)
    for name, parameter in options.items():
        if name not in offered and parameter.default is parameter.empty:
            raise UserError(
                f"{label} asks for `{name}`, which is no setting and nothing else that it can be given. "
                f"Give it a default. {suggest(name, offered)}"
            )
    try:
        inspect.signature(function).bind(*arguments, **dict.fromkeys(options))
    except TypeError:
        has = ", ".join(name for name in inspect.signature(function).parameters if name not in options)
        raise UserError(f"{label} must take ({', '.join(arguments)}), but it takes ({has}).") from None


@contextmanager
def blamed(what: str, passing: tuple[type[BaseException], ...] = ()) -> Iterator[None]:
    """Turn an exception in the user's code into one message, with the line of theirs that it came from."""
    try:
        yield
    except (Exception, SystemExit) as error:
        if isinstance(error, (UserError, MachineError, *passing)):
            raise
        frames = traceback.extract_tb(error.__traceback__)
        theirs = [frame for frame in frames if not frame.filename.startswith(("<", str(PACKAGE), sys.base_prefix))]
        theirs = [frame for frame in theirs if "site-packages" not in frame.filename] or theirs
        place = f" ({Path(theirs[-1].filename).name}, line {theirs[-1].lineno})" if theirs else ""
        raise UserError(f"{what}: {type(error).__name__}: {error}{place}") from error


def file_of(plugin: Callable[..., Any]) -> Path | None:
    """Where a plug-in is defined, if that is in a file."""
    module = sys.modules.get(getattr(plugin, "__module__", ""))
    return Path(file) if (file := getattr(module, "__file__", None)) else None


@cache
def _import_file(path: Path, digest: str) -> ModuleType:
    """The digest is part of the cache's key, so that a notebook sees a file that has been edited."""
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # It may import the files beside it.
    module = ModuleType(f"upslope_plugin_{path.stem}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


def _import_module(name: str) -> ModuleType:
    if not name.startswith("upslope.") and os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())  # Last, so that a user's `random.py` hides nothing.
    return importlib.import_module(name)
