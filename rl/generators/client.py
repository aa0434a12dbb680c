"""Talks to an OpenAI-compatible server through the `openai` package.

The package builds each request, decides which failures deserve another try, and waits between the tries. This module
decides when to give up, keeps the key private, and tells the user what a failure means. Importing `openai` takes a good
part of a second, so only code that is about to use a server should import this module.
"""

import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from typing import Any

import httpx2
import msgspec
import openai

from upslope.envs.errors import MachineError, UserError
from upslope.rl.generators.complaints import Complaint
from upslope.rl.generators.servers import KEY_VARIABLE, SHORTEST_KEY, Listing, Served, address_of, tell
from upslope.rl.generators.throttle import Throttle

TRIES = 8  # With the package's pauses, these take about half a minute.
HANGS = 2  # A request that times out has already waited long, so it gets fewer tries.
LONGEST_PAUSE = 120  # The package gives up on a server whose Retry-After asks for more seconds than this.
RATE_LIMIT_SECONDS = 900  # How long a rate limit is waited out while no request at all gets through.


class Refused(UserError):
    """The server has turned a request down, and would do so again. The caller may be able to ask differently."""

    def __init__(self, message: str, complaint: Complaint) -> None:
        super().__init__(message)
        self.complaint = complaint


@dataclass
class _Call:
    """One request, through all of its tries."""

    answer_type: Any
    answer: Any = None
    failures: int = 0
    hangs: int = 0
    began: float = field(default_factory=lambda: time.monotonic())


# The package has no way to hand a value to each try, so the current thread's call is kept here.
_current_call: ContextVar[_Call | None] = ContextVar("current_call", default=None)


class Client:
    """A connection to one server. Many threads may use it at once."""

    def __init__(
        self, url: str, seconds: float | None, socket: str | None = None, variable: str = KEY_VARIABLE
    ) -> None:
        """The key is read from the environment `variable`. A server on a Unix `socket` is ours, and gets no key."""
        self.url, query = address_of(url, variable)
        self.variable = variable
        self.key = "" if socket else os.environ.get(variable, "").strip()
        if not (self.key.isascii() and self.key.isprintable()):
            raise UserError(f"{variable} holds a character that no key has.")
        try:
            address = httpx2.URL(self.url)
        except httpx2.InvalidURL as error:
            raise UserError(f"{self.url} is not a URL: {error}") from None
        self.origin = f"{address.scheme}://{address.netloc.decode()}"
        self.headers: dict[str, Any] = {"Authorization": f"Bearer {self.key}" if self.key else openai.omit}
        if self.key and "api-version" in query:  # This is Azure's API, which has its own header for a key.
            self.headers["api-key"] = self.key
        self.throttle, self.last_answer = Throttle(), time.monotonic()
        self.api = _OpenAI(
            base_url=address,
            default_query=query,
            api_key=self.key or "none",  # The package insists on a key. The header above decides what is sent.
            timeout=httpx2.Timeout(seconds, connect=10),
            max_retries=sys.maxsize,  # `_try` gives up, after a number of tries that depends on what went wrong.
            http_client=_Http(socket, self._try),
        )
        self.check: Callable[[], None] = lambda: None  # An owner sets this to raise once the server is gone for good.

    def ask(self, path: str, body: dict[str, Any] | None, answer: type | None = None) -> Any:
        """POST a body, or GET without one. `path` continues the URL, or starts from its host if it begins with `/`."""
        token = _current_call.set(call := _Call(answer))
        try:
            with self.throttle.place():
                self._request(path, body)
            return call.answer
        except openai.APIStatusError as error:
            if _is_passing(error.response):  # The server has asked not to be tried again.
                raise MachineError(f"{self.url} failed ({self._summary(error.response)})") from None
            raise self._refused(error.response, self._complaint(error.response)) from None
        finally:
            _current_call.reset(token)

    def ask_once(self, path: str, body: dict[str, Any] | None, seconds: float) -> bytes:
        """Make a request that may fail without harm. If it does, the answer is empty."""
        with suppress(openai.APIError):
            return self._request(path, body, max_retries=0, timeout=seconds).content
        return b""

    def models(self) -> list[Served]:
        """A server need not list its models. If it is really at fault, the first request will say how."""
        with suppress(msgspec.DecodeError, UnicodeDecodeError):
            return msgspec.json.decode(self.ask_once("models", None, seconds=10), type=Listing).data
        return []

    def without_key(self, text: str) -> str:
        """Servers quote a key that they refuse, so whatever they send passes through here."""
        return text.replace(self.key, "[key]") if len(self.key) >= SHORTEST_KEY else text

    def _request(self, path: str, body: dict[str, Any] | None, **options: Any) -> httpx2.Response:
        """The package's typed methods would spend more time on checking and converting than on the request itself."""
        url = self.origin + path if path.startswith("/") else f"{self.url}/{path}"  # A whole URL is parsed less often.
        settings: Any = options | {"headers": self.headers}
        if body is None:
            return self.api.get(url, cast_to=httpx2.Response, options=settings)
        return self.api.post(url, cast_to=httpx2.Response, body=body, options=settings)

    def _try(self, send: Callable[[], httpx2.Response]) -> httpx2.Response:
        """Make one try for the package. An error of ours that is raised here ends its retries."""
        if not (call := _current_call.get()):
            return send()
        slowdowns = self.throttle.wait_for_turn()
        try:
            response = send()
        except httpx2.RequestError as error:
            call.hangs += isinstance(error, httpx2.ReadTimeout)
            self._count_failure(call, self.without_key(f"{type(error).__name__}: {error}"))
            raise
        trouble = ""
        if response.is_success:
            try:
                call.answer = call.answer_type and msgspec.json.decode(response.content, type=call.answer_type)
            except (msgspec.DecodeError, UnicodeDecodeError) as error:
                trouble = f"{self.without_key(str(error))}, in "
            else:
                self.last_answer = time.monotonic()
                self.throttle.speed_up()
                return response
        self._prepare_retry(call, response, trouble + self._summary(response), slowdowns)
        return response

    def _prepare_retry(self, call: _Call, response: httpx2.Response, trouble: str, slowdowns: int) -> None:
        """Raise if another try is of no use. Otherwise make sure that the package will make one, if it should."""
        complaint = self._complaint(response)
        if complaint.is_quota:
            raise MachineError(f"The quota or credit at {self.url} is used up ({trouble})")
        if complaint.is_too_long or complaint.is_filtered:  # Some servers give these a status that would be retried.
            raise self._refused(response, complaint)
        if complaint.status == 429:
            if time.monotonic() + _seconds_asked(response) > max(call.began, self.last_answer) + RATE_LIMIT_SECONDS:
                raise MachineError(
                    f"The rate limit at {self.url} lasts for more than {RATE_LIMIT_SECONDS // 60} minutes ({trouble})"
                )
            if self.throttle.slow_down(slowdowns) == 1:
                tell(f"{self.url} is limiting our rate, so Upslope waits, and sends fewer requests at a time.")
        elif response.is_success or _is_passing(response):
            self._count_failure(call, trouble)
        if response.is_success:
            response.status_code = 502  # The body is not an answer. This status makes the package try again.
        if _seconds_asked(response) > LONGEST_PAUSE:
            response.headers.pop("retry-after-ms", None)
            response.headers["Retry-After"] = str(LONGEST_PAUSE)

    def _count_failure(self, call: _Call, trouble: str) -> None:
        self.check()
        call.failures += 1
        if call.failures == TRIES or call.hangs == HANGS:
            raise MachineError(f"{self.url} keeps failing ({trouble})") from None

    def _refused(self, response: httpx2.Response, complaint: Complaint) -> Refused:
        if complaint.is_too_long:
            advice = "Set --context to the server's context length, and --reply-tokens below it."
        elif complaint.is_filtered:
            advice = "Reword the task's statement."
        elif complaint.status in (401, 403):
            advice = f"Check {self.variable}."
        elif "lora" in response.url.path:
            advice = "Start vLLM with the command in docs/gpus.md, on a machine that can read the run's folder."
        elif complaint.status == 404:
            advice = "Check --model, and that the URL ends in /v1."
        elif complaint.field_among(["continue_final_message", "add_generation_prompt"]):
            advice = "This server cannot continue a reply, so choose another format, such as `--edit diff`."
        elif complaint.is_reply_limit:
            advice = "Lower --reply-tokens."
        else:
            advice = "`--request NAME=VALUE` sets a field of the request, and NAME=null leaves one out."
        return Refused(f"{self.url} refused the request ({self._summary(response)}). {advice}", complaint)

    def _complaint(self, response: httpx2.Response) -> Complaint:
        return Complaint.read(response.status_code, self.without_key(response.text))

    def _summary(self, response: httpx2.Response) -> str:
        return f"HTTP {response.status_code}: {' '.join(self.without_key(response.text).split())[:400]}"


class _OpenAI(openai.OpenAI):
    @property
    def default_headers(self) -> dict[str, str | openai.Omit]:
        """The package would add headers from OPENAI_ORG_ID and the like, which are not meant for other servers."""
        return {"Accept": "application/json", "Content-Type": "application/json", "User-Agent": self.user_agent}


class _Http(httpx2.Client):
    """Hands each try to `around`. It follows no redirect, so the key goes only where the user has pointed it."""

    def __init__(self, socket: str | None, around: Callable[[Callable[[], httpx2.Response]], httpx2.Response]) -> None:
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=64)
        super().__init__(limits=limits, transport=httpx2.HTTPTransport(uds=socket, limits=limits) if socket else None)
        self.around = around

    def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        send = super().send
        return self.around(lambda: send(request, **options))


def _is_passing(response: httpx2.Response) -> bool:
    """Whether the status is one that the package tries again."""
    return response.status_code in (408, 409, 429) or response.status_code >= 500


def _seconds_asked(response: httpx2.Response) -> float:
    """The pause that the server asks for. It may give milliseconds, seconds or a date."""
    with suppress(KeyError, ValueError):
        return float(response.headers["retry-after-ms"]) / 1000
    with suppress(KeyError, ValueError):
        return float(response.headers["Retry-After"])
    with suppress(KeyError, ValueError):
        return parsedate_to_datetime(response.headers["Retry-After"]).timestamp() - time.time()
    return 0
