"""Finds the settings that a run would not use, so that a user is told instead of being ignored."""

from collections.abc import Mapping

from upslope.rl import options, presets, registry
from upslope.rl.config import Config
from upslope.rl.options import Command
from upslope.rl.registry import Plugin

# A file of settings is often shared by several commands and machines, so only these parts of it must have an effect.
METHOD = ("sampler", "prompt", "refiner", "reward", "editing")


def unused(config: Config, learns: bool, loaded: Mapping[str, Plugin]) -> dict[str, str]:
    """Each setting that this run would not use, with a sentence that says why.

    A setting is used if one of the run's plug-ins asks for it, or if the run has the part that it belongs to.
    """
    asked = {name for plugin in loaded.values() for name in plugin.options}
    if not loaded["sampler"].is_full_form:
        asked.add("population")
    if not loaded["generator"].is_full_form:
        asked.add("concurrency")
    own_model = loaded["generator"].has_actor
    present = {"training": learns, "actor": own_model, "model": own_model, "editing": not loaded["prompt"].is_full_form}
    reasons = {}
    for name, field in options.fields().items():
        if field.needs and name not in asked and not present.get(field.needs[0]):
            reasons[name] = _without(*field.needs, config)
    for plugin in loaded.values():
        reasons |= plugin.hook("ignores", options.offered(config)) or {}
    return {name: f"{options.flag(name)} has no effect {reason}." for name, reason in reasons.items()}


def insisted_on(command: Command, config: Config) -> list[str]:
    """The settings that must have an effect: all flags, and those of a file that change the method."""
    if command.flags is None:
        return []
    preset = options.read(presets.path_of(config.preset)) if config.preset in presets.paths() else {}

    def changes_method(name: str) -> bool:
        field = options.fields()[name]
        is_usual = command.settings[name] in (field.default, preset.get(name))
        return bool(field.needs and field.needs[0] in METHOD) and not is_usual

    return [name for name in command.settings if name in command.flags or changes_method(name)]


def _without(part: str, remedy: str, config: Config) -> str:
    kind = "generator" if part in ("actor", "model") else part
    if kind not in registry.KINDS:
        return f"without {remedy}"
    preset = f", and its preset is {config.preset}" if config.preset and kind != "generator" else ""
    return f"without {remedy}. This run's {kind} is {getattr(config, kind)}{preset}"
