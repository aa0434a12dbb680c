"""One process's copy of the policy: the base model, and the newest adapter of its run."""

import os
from functools import cached_property
from pathlib import Path

import psutil

from upslope.rl.training import checkpoints, memory_plan
from upslope.rl.training.architectures import describe
from upslope.rl.training.chat import Chat
from upslope.rl.training.model import Model, ModelSettings, chat_for, gpu_memory, release_memory

CPU_SHARE = 0.1  # vLLM checks a share of the host's memory too, though its cache there has a fixed size.


class Actor:
    """The weights are loaded when `model` is first used. A search that samples with vLLM never uses it."""

    def __init__(
        self, settings: ModelSettings, memory: memory_plan.Settings, folder: Path, learns: bool, rank: int = 0
    ) -> None:
        release_memory()
        self.settings, self.folder, self.learns, self.rank = settings, folder, learns, rank
        self.checkpoint = checkpoints.newest(folder)
        self.memory_share = _share_for_vllm(memory, learns) if settings.device == "cuda" else CPU_SHARE

    @cached_property
    def chat(self) -> Chat:
        return chat_for(self.settings)

    @cached_property
    def model(self) -> Model:
        return Model(self.settings, self.checkpoint, self.learns, self.chat)

    @property
    def has_adapter(self) -> bool:
        return self.learns or self.checkpoint is not None

    def adapter_files(self) -> dict[str, bytes]:
        """The adapter as it is now, in PEFT's layout."""
        if self.learns:
            return checkpoints.encode_adapter(self.model.network)
        assert self.checkpoint
        return checkpoints.read_adapter(self.checkpoint)


def _share_for_vllm(settings: memory_plan.Settings, learns: bool) -> float:
    """Worked out for the memory that is free now, which may not be what the run began with."""
    (free, total), shape = gpu_memory(), describe(settings.model)
    # Free memory always wavers a little, so some of the spare may be used before the run is refused.
    lenient = memory_plan.divide(shape, settings, learns, free + memory_plan.SPARE / 2)
    memory_plan.settings_that_fit(lenient, settings, exact_context=True)
    memory_plan.check_host(
        lenient, settings, psutil.virtual_memory().available / int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    )
    return (memory_plan.divide(shape, settings, learns, free).engine - memory_plan.CONTEXT) / total
