"""One process's model: what samples it, and what trains it."""

from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING

from upslope.rl.config import Config
from upslope.rl.generators.local import Local
from upslope.rl.generators.policy import Engine, Policy
from upslope.rl.training import checkpoints, memory_plan
from upslope.rl.training.chat import Chat
from upslope.rl.training.model import Model, describe, gpu_memory, release_memory

if TYPE_CHECKING:
    from upslope.rl.training.trainer import Trainer

CPU_SHARE = 0.1  # vLLM checks a share of the host's memory too, though its cache there has a fixed size.


class Actor:
    def __init__(self, config: Config, folder: Path, learns: bool, stack: ExitStack, rank: int = 0) -> None:
        """Loads the newest checkpoint in `folder`. What must be shut down again goes on the stack."""
        release_memory()
        self.config, self.folder, self.start = config, folder, checkpoints.newest(folder)
        gpu_share = self._gpu_share(learns) if config.device == "cuda" else CPU_SHARE
        self.model = Model(config, self.start, learns) if learns or config.generator == "transformers" else None
        self.trainer = self._trainer(self.model) if learns and self.model else None
        chat = self.model.chat if self.model else Chat(config.model or "")
        self.engine = self._engine(chat, gpu_share, stack, rank)
        self.generator = Policy(chat, self.engine, config)

    def adapter_files(self) -> dict[str, bytes]:
        if self.model:
            return checkpoints.encode_adapter(self.model.network)
        assert self.start
        return checkpoints.read_adapter(self.start)

    def _gpu_share(self, learns: bool) -> float:
        """Worked out for the memory that is free now, which may not be what the run began with."""
        free, total = gpu_memory()
        shape, config = describe(self.config.model or ""), self.config
        lenient = memory_plan.divide(
            shape, config, learns, free + memory_plan.SPARE / 2
        )  # Free memory always wavers a little.
        memory_plan.settings_that_fit(lenient, config, {"context": config.context})
        return (memory_plan.divide(shape, config, learns, free).engine - memory_plan.CONTEXT) / total

    def _trainer(self, model: Model) -> "Trainer":
        from upslope.rl.training.trainer import Trainer

        trainer = Trainer(model, self.config, self.folder)
        if self.start and checkpoints.step_of(self.start):
            checkpoints.restore_optimizer(self.start, trainer.optimizer)
        return trainer

    def _engine(self, chat: Chat, gpu_share: float, stack: ExitStack, rank: int) -> Engine:
        config, adapter = self.config, self.adapter_files if self.trainer or self.start else None
        if config.generator == "transformers":
            assert self.model
            return Local(self.model, config)

        from upslope.rl.generators.client import Client
        from upslope.rl.generators.colocated import Colocated
        from upslope.rl.generators.vllm import Vllm

        if config.vllm_server:
            client = Client(config.vllm_server, config.request_seconds)
            return stack.enter_context(
                closing(Vllm(client, config, chat.ends, adapter, self.folder / f"served-{rank}"))
            )
        engine = stack.enter_context(
            closing(Colocated(config, chat.ends, adapter, gpu_share, self.folder / f"vllm-{rank}.log"))
        )
        engine.wait_until_ready()
        return engine
