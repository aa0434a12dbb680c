"""The settings that suit this machine and this model, for whatever the user left open."""

import importlib.util
from pathlib import Path

from upslope.envs.errors import UserError
from upslope.rl import checkpoints, sizing
from upslope.rl.config import LIMITS, Config, Settings, as_config

MACHINE: dict[str, Settings] = {
    "cpu": {"model": "HuggingFaceTB/SmolLM2-135M-Instruct"},
    # Strong at code for its size, and it answers without long reasoning. Two copies of it fit a 24 GB card.
    "cuda": {"model": "Qwen/Qwen3-4B-Instruct-2507", "dtype": "bfloat16", "checkpoint_every": 1},
}
SMALL_PARAMETERS = 10**9  # Below this a model cannot write a diff that applies, use a score, or choose a number.
SMALL_MODEL: Settings = {
    "edit": "line",
    "details": False,
    "tune": True,
    "parents": 6,
    "samples": 4,
    "learning_rate": 3e-4,
}
LINE_TOKENS = 24


def complete(given: Settings, learns: bool) -> Config:
    settings = given | (_fixed_by_adapter(given) if given.get("checkpoint") else {})
    if settings.get("endpoint"):
        from upslope.rl.generators.endpoint import describe

        settings["model"], parameters, context = describe(as_config(given))
        return as_config(_for_model(settings, parameters, context, {"steps": 10}))

    from upslope.rl import model

    device = settings.setdefault("device", "cuda" if model.has_gpu() else "cpu")
    served_context = None
    if settings.get("vllm_server"):
        from upslope.rl.generators.vllm import describe_server

        served, served_context = describe_server(as_config(given))
        settings = {"model": served} | settings | {"generator": "vllm"}
    settings.setdefault(
        "generator", "vllm" if device == "cuda" and importlib.util.find_spec("vllm") else "transformers"
    )
    settings = MACHINE[device] | settings
    settings["model"] = model_name(settings["model"])
    shape = model.describe(settings["model"])
    context = min(filter(None, (shape.context, served_context)), default=None)
    settings = _for_model(settings, shape.parameters, context, {"minutes": 5 if device == "cpu" else 60})
    if device == "cuda":
        division = sizing.divide(shape, config := as_config(settings), learns, free=model.gpu_memory()[0])
        fitted = sizing.settings_that_fit(division, config, given)
        settings = fitted | settings | {"context": fitted["context"]}
    return as_config(settings)


def model_name(name: str) -> str:
    """A folder is named by its whole path, so that the run can be continued from anywhere."""
    folder = Path(name).expanduser()
    return str(folder.resolve()) if folder.is_dir() else name


def _for_model(settings: Settings, parameters: int | None, context: int | None, limit: Settings) -> Settings:
    settings = (SMALL_MODEL if parameters and parameters < SMALL_PARAMETERS else {}) | settings
    settings |= {} if settings.keys() & LIMITS else limit
    config = as_config(settings)
    settings["context"] = min(config.context, context or config.context)
    return {"reply_tokens": LINE_TOKENS if config.edit == "line" else min(4096, settings["context"] // 2)} | settings


def _fixed_by_adapter(given: Settings) -> Settings:
    if given.get("endpoint"):
        raise UserError("--checkpoint cannot be used with --endpoint: load the adapter into the server instead.")
    adapter = checkpoints.locate(given["checkpoint"])
    fixed = checkpoints.settings_of(adapter)
    if given.get("model") and model_name(given["model"]) != fixed["model"]:
        raise UserError(f"The adapter {adapter} was trained on {fixed['model']}, not on {given['model']}.")
    for name in ("lora_rank", "lora_alpha"):
        if given.get(name, fixed[name]) != fixed[name]:
            raise UserError(f"The adapter {adapter} has {name} {fixed[name]}, which cannot change to {given[name]}.")
    return fixed | {"checkpoint": str(adapter)}
