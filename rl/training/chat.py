"""Turns prompts into a model's tokens, and its tokens back into text."""

import os
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import date
from functools import cache, lru_cache
from typing import Any

import transformers
from huggingface_hub import constants as hub
from jinja2 import TemplateError
from transformers import AutoConfig, AutoTokenizer, GenerationConfig

from upslope.buffers.records import Prompt
from upslope.envs import progress
from upslope.envs.errors import MachineError, UserError
from upslope.rl.edits.reader.reasoning import MARKERS

# Left alone, transformers downloads compiled kernels from the Hub and runs them in place of a model's own layers.
os.environ.setdefault("USE_HUB_KERNELS", "NO")
# Some mirrors advise a timeout of decades, with which opening a connection overflows. vLLM reads the variable.
hub.HF_HUB_ETAG_TIMEOUT = min(hub.HF_HUB_ETAG_TIMEOUT, 24 * 3600)
os.environ["HF_HUB_ETAG_TIMEOUT"] = str(hub.HF_HUB_ETAG_TIMEOUT)
warnings.filterwarnings("ignore", "TRL currently supports vLLM")  # We do not use vLLM through TRL.
transformers.logging.set_verbosity_error()
transformers.logging.set_tqdm_hook(
    lambda bar, args, options: bar(*args, **options | {"disable": not progress.is_shown(), "leave": False})
)


# Some templates tell the model the date. A real one would change the prompts of a run that is continued the next day.
TODAY = date(2026, 1, 1)
ASKS_FOR_DATE = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")


class Chat:
    def __init__(self, name: str, variables: Mapping[str, Any] = {}) -> None:
        """`variables` are for the chat template."""
        with loading(f"the model '{name}'"):
            self.tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
            listed = GenerationConfig.from_model_config(AutoConfig.from_pretrained(name, trust_remote_code=False))
            with suppress(OSError):  # The file is optional.
                listed = GenerationConfig.from_pretrained(name)
        ends = listed.eos_token_id if isinstance(listed.eos_token_id, list) else [listed.eos_token_id]
        self.ends: set[int] = {self.tokenizer.eos_token_id, *ends} - {None}
        known = [*self.tokenizer.get_added_vocab(), str(self.tokenizer.chat_template)]
        found = [markers for markers in MARKERS if markers.token in known or markers.token in known[-1]]
        self.reasons, self.markers = bool(found), next(iter(found), MARKERS[0])
        if variables.get("enable_thinking") is False and "enable_thinking" in str(self.tokenizer.chat_template):
            self.reasons = False
        self.variables = dict(variables)
        if self.tokenizer.chat_template:
            template = self.tokenizer.get_chat_template()
            self.variables["chat_template"] = ASKS_FOR_DATE.sub(lambda asks: repr(TODAY.strftime(asks[2])), template)
        self.encode = lru_cache(maxsize=64)(self._encode)
        self.text_of = cache(lambda token: self.tokenizer.decode([token]))

    def decode(self, tokens: list[int]) -> str:
        """Special tokens are kept, as some models mark their reasoning with them."""
        return self.tokenizer.decode([token for token in tokens if token not in self.ends])

    def opens_reasoning(self, prompt: list[int]) -> bool:
        """Some chat templates begin the model's reasoning themselves."""
        return self.reasons and self.decode(prompt[-40:]).rstrip().endswith(self.markers.start)

    def _encode(self, prompt: Prompt) -> list[int]:
        if not self.tokenizer.chat_template:
            texts = [*(text for _, text in prompt.earlier), prompt.user, prompt.prefill]
            return self.tokenizer.encode("\n\n".join(texts))
        ending = {"add_generation_prompt": not prompt.prefill, "continue_final_message": bool(prompt.prefill)}
        try:
            text = self.tokenizer.apply_chat_template(prompt.messages, **self.variables | ending | {"tokenize": False})
        except TemplateError as error:  # Some take no system message, or insist that the roles alternate.
            raise UserError(f"The model's chat template refuses the prompt: {error}") from None
        return self.tokenizer.encode(text, add_special_tokens=False)


@contextmanager
def loading(what: str) -> Iterator[None]:
    """Shorten to one line the many kinds of error that the libraries raise for a wrong name or a damaged file."""
    try:
        yield
    except MachineError:
        raise
    except Exception as error:
        reason = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise UserError(f"Cannot load {what}: {reason}") from None
