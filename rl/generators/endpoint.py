"""The `endpoint` generator: it gets replies from an OpenAI-compatible chat server, and adapts to what that accepts."""

import re
import threading
from collections.abc import Iterator, Mapping
from typing import Any

from upslope.buffers.records import Key, Prompt
from upslope.envs.errors import UserError
from upslope.envs.threads import in_batches
from upslope.rl.config import template_variables
from upslope.rl.generators import size_in_bytes
from upslope.rl.generators.client import Client, Refused
from upslope.rl.generators.complaints import Complaint
from upslope.rl.generators.completions import FILTERED, Completion
from upslope.rl.generators.prompt_limit import PromptLimit
from upslope.rl.generators.servers import KEY_VARIABLE, address_of, tell
from upslope.rl.types import ModelInfo, Reply, Request

# We can do without these fields if a server refuses them. In place of `max_tokens` we send `max_completion_tokens`.
OPTIONAL_FIELDS = ("seed", "max_tokens", "temperature", "stop", "chat_template_kwargs")
TOO_LONG = (
    "The server refused the prompt as too long, so later prompts are shorter. "
    "Set --context to the server's context length to avoid this."
)


class Endpoint:
    def __init__(
        self,
        endpoint: str,
        model: str,
        key_variable: str | None,
        request: Mapping[str, Any],
        request_seconds: float,
        concurrency: int,
        temperature: float,
        context: int,
        reply_tokens: int,
        thinking: bool,
        chat_template_kwargs: Mapping[str, Any],
    ) -> None:
        self.client = Client(endpoint, request_seconds, variable=key_variable or KEY_VARIABLE)
        self.fields: dict[str, Any] = {"model": model, "max_tokens": reply_tokens, "temperature": temperature}
        self.users_fields, self.concurrency, self.context = dict(request), concurrency, context
        if variables := template_variables(thinking, chat_template_kwargs):
            self.fields["chat_template_kwargs"] = variables
            if isinstance(users_variables := request.get("chat_template_kwargs"), dict):
                self.users_fields["chat_template_kwargs"] = variables | users_variables
        self.refused_fields: set[str] = set()
        self.remarks: set[str] = set()
        self.lock, self.limit = threading.Lock(), PromptLimit(reply_tokens)
        self.too_long: Refused | None = None  # The latest refusal of a prompt's length.

    @staticmethod
    def describe(*, endpoint: str | None, model: str | None, key_variable: str | None) -> ModelInfo:
        """Read the number of parameters from the model's name, and the context from the server, where they tell."""
        if not endpoint:
            raise UserError("The generator `endpoint` needs the server's URL, as --endpoint http://HOST:PORT/v1.")
        served = Client(endpoint, seconds=None, variable=key_variable or KEY_VARIABLE).models()
        if not model and len(served) > 1:
            raise UserError(f"Choose one of the server's models with --model: {', '.join(m.id for m in served[:20])}.")
        name = model or (served[0].id if served else "default")
        size = re.search(r"(?<![\w.])(\d+(?:\.\d+)?)([mb])\b", name.lower().replace("_", "-"))
        parameters = int(float(size[1]) * {"m": 1e6, "b": 1e9}[size[2]]) if size else None
        return ModelInfo(name, parameters, next((each.max_model_len for each in served if each.id == name), None))

    @staticmethod
    def check(*, endpoint: str | None, key_variable: str | None) -> None:
        """A continued run may be given a new URL. If that holds a secret, it must be refused before it is stored."""
        if endpoint:
            address_of(endpoint, key_variable or KEY_VARIABLE)

    def size(self, prompt: Prompt) -> int:
        """A prompt that the server is likely to refuse is reported as larger than the context, so it gets shortened."""
        size = size_in_bytes(prompt)
        return size if self.limit.allows(size) else size + self.context

    def generate(self, requests: Mapping[int, Request]) -> Iterator[dict[int, Reply]]:
        """Each reply is a request of its own: many servers ignore `n`, and a prefix cache shares the prompt anyway."""
        # If the server has room for none of a run's first prompts, the settings are wrong and no attempt should pay
        # for that. A continued run has had prompts that fitted, so it gets one step to find the limit.
        may_shorten = not self.too_long and any(Key.of(id).step > 1 for id in requests)
        held_back: dict[int, Reply] = {}
        for batch in in_batches(self._complete, requests, self.concurrency):
            if self.limit.longest_accepted or may_shorten:
                yield held_back | batch
                held_back = {}
            else:
                held_back |= {id: reply for id, reply in batch.items() if reply.failure == TOO_LONG}
                yield {id: reply for id, reply in batch.items() if id not in held_back}
        if held_back and self.too_long:
            raise self.too_long

    def _complete(self, request: Request) -> Reply:
        while True:
            body = self._body(request)
            try:
                completion: Completion = self.client.ask("chat/completions", body, Completion)
                break
            except Refused as refusal:
                if refusal.complaint.is_filtered:
                    return Reply("", 0, failure=FILTERED)
                if refusal.complaint.is_too_long:
                    self.limit.refused(request.prompt, refusal.complaint.context_length)
                    self.too_long = refusal
                    return Reply("", 0, failure=TOO_LONG)
                if not self._adapt(refusal.complaint, body):
                    raise
        reply = completion.reply(request.prompt.prefill)
        self.limit.accepted(request.prompt, 0 if reply.failure == FILTERED else completion.prompt_tokens)
        text, failure = self.client.without_key(reply.text), self.client.without_key(reply.failure)
        if request.stop and "stop" not in body and (end := re.search("|".join(map(re.escape, request.stop)), text)):
            return reply._replace(text=text[: end.start()], truncated=False, failure=failure)
        return reply._replace(text=text, failure=failure)

    def _body(self, request: Request) -> dict[str, Any]:
        body = self.fields | {"messages": request.messages, "seed": request.seed, "stop": list(request.stop) or None}
        if request.limit:
            body["max_tokens"] = request.limit
        if request.temperature:
            body["temperature"] = request.temperature
        if request.prompt.prefill:
            body |= {"continue_final_message": True, "add_generation_prompt": False}
        for name in OPTIONAL_FIELDS:
            if name in self.refused_fields and name in body:
                self._leave_out(name, body)
        return {name: value for name, value in (body | self.users_fields).items() if value is not None}

    def _adapt(self, complaint: Complaint, body: Mapping[str, Any]) -> bool:
        """Stop sending the field that the server objects to, if we may. Returns whether it is worth asking again."""
        name = complaint.field_among([name for name in body if name not in ("model", "messages")])
        if name not in OPTIONAL_FIELDS or name in self.users_fields or complaint.is_reply_limit:
            return False
        self.refused_fields.add(name)
        return True

    def _leave_out(self, name: str, body: dict[str, Any]) -> None:
        value = body.pop(name)
        if name == "max_tokens":
            body["max_completion_tokens"] = value
        elif name == "temperature" and value != 1:
            self._remark("The server refuses the field `temperature`, so the model samples at the server's default.")
        elif name == "chat_template_kwargs":
            self._remark(
                "The server refuses the field `chat_template_kwargs`, so --no-thinking and --chat-template-kwargs have "
                "no effect. It may have a field of its own, as in `--request reasoning_effort=low`."
            )

    def _remark(self, text: str) -> None:
        with self.lock:
            if text not in self.remarks:
                self.remarks.add(text)
                tell(text)
