"""Samples from a vLLM server, the user's or our own. After an update, the server loads the new LoRA adapter."""

import hashlib
import secrets
import shutil
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import msgspec

from upslope.envs import files
from upslope.envs.errors import UserError
from upslope.envs.threads import in_batches
from upslope.rl.generators.policy import Job, Sample
from upslope.rl.generators.servers import Listing, Served

if TYPE_CHECKING:
    from upslope.rl.generators.client import Client

REQUESTS = 512  # This many are sent at a time. vLLM queues whatever it has no room for.
Adapter = Callable[[], Mapping[str, bytes]]  # Returns the files of the adapter as it is now.


class Logprobs(msgspec.Struct):
    token_logprobs: list[float]


class Choice(msgspec.Struct):
    token_ids: list[int]
    logprobs: Logprobs
    finish_reason: str

    def __post_init__(self) -> None:
        """An error here makes the client try again, so the model is not charged with the server's failure."""
        if self.finish_reason not in ("stop", "length") or not self.token_ids:
            raise ValueError(f"the request ended with '{self.finish_reason}'")


class Completion(msgspec.Struct):
    choices: Annotated[list[Choice], msgspec.Meta(min_length=1)]


class VllmEngine:
    streams = True

    def __init__(
        self, client: "Client", temperature: float, ends: set[int], adapter: Adapter | None, folder: Path
    ) -> None:
        """`folder` is where adapters are put for the server to read."""
        self.client, self.temperature, self.ends = client, temperature, ends
        self.adapter, self.folder = adapter, folder.resolve()
        self.prefix = f"upslope-{hashlib.sha256(bytes(self.folder)).hexdigest()[:8]}-"
        self.name: str | None = None  # The server's name for the current weights, or None until it has them.

    def waves(self, jobs: Mapping[int, Job]) -> Iterator[Mapping[int, Job]]:
        return iter([jobs] if jobs else [])

    def sample(self, wave: Mapping[int, Job]) -> Iterator[tuple[int, Sample]]:
        self.name = self.name or self.sync()
        return (item for batch in in_batches(self._complete, wave, REQUESTS) for item in batch.items())

    def rest(self) -> None:
        self.name = None

    def sync(self) -> str:
        """Load the adapter under a new name. Under an old name, vLLM would reuse old weights or cached prompts."""
        served = self.client.ask("models", None, Listing).data
        for model in served:
            if model.id.startswith(self.prefix):  # It is from the last step, or from a run that was killed.
                self.client.ask("unload_lora_adapter", {"lora_name": model.id})
        shutil.rmtree(self.folder, ignore_errors=True)
        if not self.adapter:
            return base_model(served).id
        name = self.prefix + secrets.token_hex(6)
        for file, content in self.adapter().items():
            files.write(self.folder / name / file, content)
        self.client.ask("load_lora_adapter", {"lora_name": name, "lora_path": str(self.folder / name)})
        return name

    def close(self) -> None:
        for adapter in self.folder.glob(f"{self.prefix}*"):
            self.client.ask_once("unload_lora_adapter", {"lora_name": adapter.name}, seconds=5)
        shutil.rmtree(self.folder, ignore_errors=True)

    def _complete(self, job: Job) -> Sample:
        """A server may have a lower limit on a reply than ours, which no request can raise. The reply then goes on."""
        tokens, logprobs, ended = self._request(job)
        while not ended and len(tokens) < job.limit:
            more = self._request(
                job._replace(prompt=job.prompt + tokens, seed=job.seed + len(tokens), limit=job.limit - len(tokens))
            )
            tokens, logprobs, ended = tokens + more.tokens, logprobs + more.logprobs, more.ended
        return Sample(tokens, logprobs, ended)

    def _request(self, job: Job) -> Sample:
        body: dict[str, Any] = {"model": self.name, "prompt": job.prompt, "max_tokens": job.limit, "seed": job.seed}
        body |= {"stop": list(job.stop), "stop_token_ids": sorted(self.ends), "logprobs": 0, "return_token_ids": True}
        # A server takes its defaults from the model's makers, and any filter would bias the importance correction.
        body |= {"temperature": job.temperature or self.temperature, "top_p": 1, "top_k": 0, "min_p": 0}
        body |= {"repetition_penalty": 1, "presence_penalty": 0, "frequency_penalty": 0}
        choice: Choice = self.client.ask("completions", body, Completion).choices[0]
        tokens, logprobs = choice.token_ids, choice.logprobs.token_logprobs
        return Sample(tokens, logprobs, ended=choice.finish_reason == "stop")


def base_model(served: list[Served]) -> Served:
    for model in served:
        if not model.parent:
            return model
    raise UserError("The vLLM server lists no base model.")
