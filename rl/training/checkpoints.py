"""A run's checkpoints: adapters in PEFT's layout, each of which appears whole or not at all."""

import io
import json
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from upslope.envs import files
from upslope.envs.errors import UserError

FOLDER = "checkpoints"
SETTINGS, WEIGHTS, OPTIMIZER = "adapter_config.json", "adapter_model.safetensors", "optimizer.pt"


def listed(run: Path) -> list[Path]:
    """A run's checkpoints, the oldest first. Other files and folders among them are the user's, and are ignored."""
    named = [path for path in (run / FOLDER).glob("step-*") if path.name[5:].isdecimal()]
    ours = [path for path in named if path.name == name_of(step_of(path))]
    return sorted((path for path in ours if (path / SETTINGS).exists() or (path / WEIGHTS).exists()), key=step_of)


def newest(run: Path) -> Path | None:
    return next(reversed(listed(run)), None)


def step_of(checkpoint: Path) -> int:
    return int(checkpoint.name.removeprefix("step-"))


def name_of(step: int) -> str:
    return f"step-{step:06d}"


def locate(name: str) -> Path:
    """The adapter that a user means: a checkpoint's folder, or a run for its newest."""
    path = Path(name).expanduser().resolve()
    if not (found := path if (path / SETTINGS).is_file() else newest(path)):
        raise UserError(f"{name} is neither a checkpoint nor a run that has one.")
    return checked(found)


def checked(checkpoint: Path) -> Path:
    """Return the checkpoint if its adapter is complete. The header of the weights says how long their file must be."""
    import safetensors

    settings_of(checkpoint)
    try:
        with safetensors.safe_open(checkpoint / WEIGHTS, "numpy"):
            return checkpoint
    except (OSError, safetensors.SafetensorError) as error:
        raise UserError(
            f"The adapter {checkpoint / WEIGHTS} is damaged ({error}). "
            f"Restore a copy, or move {checkpoint.name} away to use an earlier checkpoint."
        ) from None


def settings_of(checkpoint: Path) -> dict[str, Any]:
    """The settings that an adapter determines: its base model, rank and scale."""
    match files.read(checkpoint / SETTINGS, json.loads):
        case {"base_model_name_or_path": str(model), "r": int(rank), "lora_alpha": alpha}:
            return {"model": model, "lora_rank": rank, "lora_alpha": alpha}
    raise UserError(f"{checkpoint / SETTINGS} does not describe a LoRA adapter.")


def adopt(checkpoint: Path, run: Path) -> None:
    """Copy an adapter in as the run's starting point, as the original may be pruned later."""
    _publish(run, 0, read_adapter(checkpoint))


def read_adapter(checkpoint: Path) -> dict[str, bytes]:
    return {name: (checkpoint / name).read_bytes() for name in (SETTINGS, WEIGHTS)}


def encode_adapter(network: Any) -> dict[str, bytes]:
    """The adapter's files. We write them ourselves, so that a full disk gives a plain OSError."""
    import peft
    import safetensors.torch

    settings = network.peft_config["default"].to_dict() | {"inference_mode": True}
    weights = peft.get_peft_model_state_dict(network, save_embedding_layers=False)
    return {
        SETTINGS: json.dumps(settings, indent=2, default=sorted).encode(),
        WEIGHTS: safetensors.torch.save(weights, metadata={"format": "pt"}),
    }


def save(run: Path, step: int, adapter: Mapping[str, bytes], optimizer: Any, keep: int) -> None:
    import torch

    torch.save(optimizer.state_dict(), state := io.BytesIO())
    _publish(run, step, {**adapter, OPTIMIZER: state.getvalue()})
    for older in listed(run)[:-1]:
        (older / OPTIMIZER).unlink(missing_ok=True)
    for old in listed(run)[:-keep]:
        for name in (WEIGHTS, SETTINGS):
            (old / name).unlink(missing_ok=True)
        with suppress(OSError):
            old.rmdir()  # This fails, as it should, if the user has put something there.


def check_optimizer(checkpoint: Path) -> None:
    if not zipfile.is_zipfile(checkpoint / OPTIMIZER):
        raise _no_optimizer(checkpoint)


def restore_optimizer(checkpoint: Path, optimizer: Any) -> None:
    import torch

    try:
        optimizer.load_state_dict(torch.load(checkpoint / OPTIMIZER, map_location="cpu"))
    except Exception:
        raise _no_optimizer(checkpoint) from None


def _no_optimizer(checkpoint: Path) -> UserError:
    return UserError(
        f"{checkpoint / OPTIMIZER} is missing or damaged. "
        f"`--from {checkpoint.parents[1]}` with another --out keeps the programs and the adapter."
    )


def _publish(run: Path, step: int, contents: Mapping[str, bytes]) -> None:
    with files.beside(folder := run / FOLDER / name_of(step), ".partial") as partial:
        for name, content in contents.items():
            files.write(partial / name, content)
        files.sync(partial)
        files.set_aside(folder)
        partial.rename(folder)
        files.sync(folder.parent)
