"""The `vllm` generator: it samples with the user's own vLLM server, or else starts one beside the trainer."""

from functools import partial
from typing import Any

from upslope.rl.generators import colocated
from upslope.rl.generators.client import Client
from upslope.rl.generators.policy import Policy
from upslope.rl.generators.servers import Listing, address_of
from upslope.rl.generators.vllm_engine import VllmEngine, base_model
from upslope.rl.training.actor import Actor
from upslope.rl.types import ModelInfo


class Vllm(Policy):
    engine: VllmEngine

    def __init__(
        self,
        actor: Actor,
        vllm_server: str | None,
        vllm: dict[str, Any],
        request_seconds: float,
        temperature: float,
        reply_tokens: int,
        thinking_tokens: int | None,
        parents: int,
        samples: int,
    ) -> None:
        adapter, ends = actor.adapter_files if actor.has_adapter else None, actor.chat.ends
        if vllm_server:
            client = Client(vllm_server, request_seconds)
            engine = VllmEngine(client, temperature, ends, adapter, actor.folder / f"served-{actor.rank}")
        else:
            serving = colocated.arguments(actor.settings, parents * samples, bool(adapter), actor.memory_share) | vllm
            log = actor.folder / f"vllm-{actor.rank}.log"
            make_room = actor.model.park if actor.learns else lambda: None
            start = partial(colocated.Colocated, device=actor.settings.device, temperature=temperature, ends=ends)
            engine = colocated.started(partial(start, adapter=adapter, log=log, make_room=make_room), serving)
        super().__init__(actor.chat, engine, reply_tokens, thinking_tokens)

    @staticmethod
    def describe(*, vllm_server: str, request_seconds: float) -> ModelInfo:
        """Ask the server what its base model was loaded from, and how long its context is."""
        base = base_model(Client(vllm_server, request_seconds).ask("models", None, Listing).data)
        return ModelInfo(base.root or base.id, context=base.max_model_len)

    @staticmethod
    def check(*, vllm_server: str | None) -> None:
        if vllm_server:
            address_of(vllm_server)
        else:
            colocated.required_python()

    @staticmethod
    def ignores(*, vllm_server: str | None) -> dict[str, str]:
        return {"vllm": "with --vllm-server, which is already running with its own options"} if vllm_server else {}

    def close(self) -> None:
        self.engine.close()
