"""The settings that suit this machine and this model, for whatever the user left open."""

from pathlib import Path

from upslope.envs.errors import UserError
from upslope.rl import checkpoints
from upslope.rl.config import LIMITS, Config, Settings, as_config

MACHINE: dict[str, Settings] = {
    "cpu": {"model": "HuggingFaceTB/SmolLM2-135M-Instruct"},
    # Strong at code for its size, and it answers without long reasoning. 8 GB of weights leave room on a 24 GB card.
    "cuda": {
        "model": "Qwen/Qwen3-4B-Instruct-2507",
        "dtype": "bfloat16",
        "batch_tokens": 16384,
        "cache_tokens": 65536,
        "recompute": True,
        "checkpoint_every": 1,
    },
}
SMALL_PARAMETERS = 10**9  # Below this a model cannot write a diff that applies, or use a score.
SMALL_MODEL: Settings = {
    "edit": "line",
    "details": False,
    "tune": True,
    "parents": 6,
    "samples": 4,
    "learning_rate": 3e-4,
}
LINE_TOKENS = 24


def complete(given: Settings) -> Config:
    settings = given | (_fixed_by_adapter(given) if given.get("checkpoint") else {})
    if settings.get("endpoint"):
        from upslope.rl.generators.endpoint import Endpoint

        settings["model"], parameters, context = Endpoint(as_config(given)).describe()
        limit: Settings = {"steps": 10}
    else:
        from upslope.rl import model

        device = settings.setdefault("device", "cuda" if model.has_gpu() else "cpu")
        settings["model"] = model_name(settings.get("model") or MACHINE[device]["model"])
        settings = MACHINE[device] | settings
        parameters, context = model.describe(settings["model"])
        limit = {"minutes": 5 if device == "cpu" else 60}
    if parameters and parameters < SMALL_PARAMETERS:
        settings = SMALL_MODEL | settings
    if all(settings.get(name) is None for name in LIMITS):
        settings |= limit
    config = as_config(settings)
    settings["context"] = min(config.context, context or config.context)
    settings.setdefault("reply_tokens", LINE_TOKENS if config.edit == "line" else min(4096, settings["context"] // 2))
    return as_config(settings)


def model_name(name: str) -> str:
    """A folder is named by its whole path, so that the run can be continued from anywhere."""
    folder = Path(name).expanduser()
    return str(folder.resolve()) if folder.is_dir() else name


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
