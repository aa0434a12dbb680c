"""Every setting of a run, with its default. Each is a key in a YAML file and a flag."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from upslope.buffers.records import MAX_WIDTH
from upslope.envs import files
from upslope.envs.sandbox.protocol import Mode
from upslope.envs.task import Count, Seconds

Settings = dict[str, Any]  # Some settings by their names, such as those that a user gave.

Width = Annotated[int, Meta(ge=1, le=MAX_WIDTH - 1000)]  # The rest of a step's groups are for a refiner's trials.
Whole = Annotated[int, Meta(ge=0, le=10**9)]
Positive = Annotated[float, Meta(gt=0, le=1e9)]
Amount = Annotated[float, Meta(ge=0, le=1e9)]
Share = Annotated[float, Meta(ge=0, lt=1)]
Parallel = Annotated[int, Meta(ge=1, le=1024)]


def about(text: str, needs: tuple[str, str] | None = None) -> Meta:
    """`needs` is for a setting that only some runs use. It names the part that uses it, and how to get that part."""
    return Meta(description=text, extra={"needs": needs})


TRAINING = ("training", "`upslope train`")
OWN_MODEL = ("actor", "a model that Upslope loads itself")
CHAT = ("actor", "a model that has a chat template")
ENDPOINT = ("generator", "--endpoint")
IDEATING = ("ideation", "`upslope ideate`")
ISLANDS = ("sampler", "--sampler islands")
EDITING = ("editing", "a prompt that asks for edits")


class Shaping(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """ThetaEvolve's map from the scores between `low` and `high` to rewards between 0 and `scale`."""

    low: float
    high: float
    power: Annotated[float, msgspec.Meta(gt=0)] = 1.0
    scale: float = 3.0

    def __post_init__(self) -> None:
        if not self.low < self.high:
            raise ValueError("`low` must be below `high`")


class Config(msgspec.Struct, frozen=True, forbid_unknown_fields=True, rename={"from_run": "from"}):
    # The problem
    task: Annotated[list[str], about("built-in ids, task folders, or folders of them")] = []
    param: Annotated[dict[str, Any], about("task parameters")] = {}
    data: Annotated[list[str], about("your own instances, for a task that loads them")] = []
    timeout: Annotated[Seconds | None, about("seconds that a program may run, in place of the task's limit")] = None
    format: Annotated[str | None, about("how task folders are read, if that is not to be recognised")] = None

    # The run
    out: Annotated[str | None, about("the run's folder; an existing run is continued")] = None
    preset: Annotated[str | None, about("settings to start from, if not those that suit the model")] = None
    from_run: Annotated[str | None, about("start from another run's best programs, rescored, and its adapter")] = None
    seed: Annotated[int, Meta(ge=0, lt=1 << 32), about("the random seed")] = 0
    steps: Annotated[Whole | None, about("stop after this many steps in all")] = None
    attempts: Annotated[int, Meta(ge=0), about("stop after this many attempts in all")] | None = None
    minutes: Annotated[Positive | None, about("stop after this many minutes in all")] = None
    tokens: Annotated[int, Meta(ge=1), about("a cap on the reply tokens in all")] | None = None
    cost: Annotated[Positive | None, about("a cap on the dollars in all, at --price")] = None
    price: Annotated[
        Annotated[list[Amount], Meta(min_length=2, max_length=2)] | None,
        about("dollars for a million prompt tokens, and for a million reply tokens"),
    ] = None
    patience: Annotated[Count | None, about("stop after this many steps without a better program")] = None
    target: Annotated[float, Meta(ge=-1e308, le=1e308), about("stop once the score is this good")] | None = None

    # The model
    model: Annotated[
        str | None,
        about("a Hugging Face id or a folder; with --endpoint, the server's name for it", ("model", "a model")),
    ] = None
    checkpoint: Annotated[
        str | None, about("the adapter to start from: a checkpoint, or a run for its newest", OWN_MODEL)
    ] = None
    endpoint: Annotated[
        str | None,
        about("search with an OpenAI-compatible server; the URL ends in /v1", ("generator", "its generator")),
    ] = None
    key_variable: Annotated[str | None, about("the variable with the key, if not OPENAI_API_KEY", ENDPOINT)] = None
    request: Annotated[
        dict[str, Any], about("extra fields for an endpoint's requests; null removes one", ENDPOINT)
    ] = {}
    system: Annotated[str | None, about("a system message, which begins every prompt")] = None
    thinking: Annotated[bool, about("let a reasoning model think before it answers", CHAT)] = True
    chat_template_kwargs: Annotated[dict[str, Any], about("variables for the model's chat template", CHAT)] = {}
    temperature: Annotated[float, Meta(ge=0.01, le=10), about("the sampling temperature")] = 1.0
    context: Annotated[Count, about("tokens in a prompt and its reply together, at most")] = 32768
    reply_tokens: Annotated[Count, about("tokens in a reply, at most")] = 4096
    thinking_tokens: Annotated[Count | None, about("a reasoning model must answer after this many", OWN_MODEL)] = None

    # The search
    parents: Annotated[Width, about("parents drawn in a step")] = 4
    samples: Annotated[Width, about("replies for each parent")] = 8
    edit: Annotated[str, about("the edit format")] = "functions"
    prompt: Annotated[str, about("what the model is told")] = "standard"
    details: Annotated[
        bool, about("put the score, feedback and advice into prompts", ("prompt", "--prompt standard"))
    ] = True
    sampler: Annotated[str, about("how parents are drawn")] = "rank"
    mean_rank: Annotated[
        float, Meta(gt=0, le=1000), about("the mean rank of a parent", ("sampler", "--sampler rank or diverse"))
    ] = 3.0
    population: Annotated[int, Meta(ge=2, le=10**6), about("programs that the sampler keeps", ISLANDS)] = 10_000
    archive: Annotated[Count, about("the size of the elite archive", ("sampler", "--sampler islands or puct"))] = 1000
    islands: Annotated[Parallel, about("the number of islands", ISLANDS)] = 10
    restart_after: Annotated[Whole, about("go back to the seeds after this many steps without progress; 0 never")] = 0
    warm_start: Annotated[bool, about("let a child start from its parent's solution", EDITING)] = False
    repair: Annotated[bool, about("ask again for some of the edits that failed, with the error shown", EDITING)] = False
    ahead: Annotated[bool, about("generate the next step while this one is scored, one update behind")] = False
    refiner: Annotated[str, about("what improves on the children without the model")] = "none"

    # Learning
    reward: Annotated[str, about("what each child earns")] = "rank"
    advantage: Annotated[str, about("how a group's rewards become advantages")] = "standard"
    shaping: Annotated[
        dict[str, Shaping], about("by task id: low, high, power and scale", ("reward", "--reward score"))
    ] = {}
    lazy: Annotated[int, Meta(ge=1, le=3), about("penalise copies of 1 the parent, 2 earlier steps, 3 anything")] = 3
    loss: Annotated[Literal["dapo", "grpo", "dr_grpo"], about("TRL's loss type", TRAINING)] = "dapo"
    learning_rate: Annotated[Amount, about("AdamW's constant learning rate", TRAINING)] = 4e-5
    adam_beta2: Annotated[Share, about("AdamW's second decay rate", TRAINING)] = 0.999
    weight_decay: Annotated[Amount, about("AdamW's weight decay", TRAINING)] = 0.0
    kl: Annotated[Amount, about("the weight of a KL penalty towards the base model", TRAINING)] = 0.0
    lora_rank: Annotated[Parallel, about("the adapter's rank", TRAINING)] = 16
    lora_alpha: Annotated[Count, about("the adapter's scale, times its rank", TRAINING)] = 32

    # Ideation
    strategy: Annotated[
        Literal["rsdict-sf", "rsdict", "repeated"] | None, about("steered words, random words, or none", IDEATING)
    ] = None
    words: Annotated[str | None, about("a file of your own words, to draw stimuli from", IDEATING)] = None
    stimuli: Annotated[int, Meta(ge=1, le=32), about("words for each solution", IDEATING)] = 4
    warm_up: Annotated[int, Meta(ge=2), about("solutions before steering begins", IDEATING)] = 100
    choices: Annotated[int, Meta(ge=2, le=64), about("sets of words that steering chooses among", IDEATING)] = 2
    explore: Annotated[
        float, Meta(ge=0, le=1), about("the share of steered solutions that aim for the unseen", IDEATING)
    ] = 0.5
    embedder: Annotated[str, about("the sentence embedding model", IDEATING)] = (
        "sentence-transformers/all-mpnet-base-v2"
    )
    code_model: Annotated[str | None, about("the model that writes the code, if it is another", IDEATING)] = None
    code_endpoint: Annotated[str | None, about("the server of the model that writes the code", IDEATING)] = None

    # The machine
    report_to: Annotated[list[Literal["tensorboard", "wandb"]], about("send metrics to tensorboard or wandb")] = []
    device: Annotated[Literal["cpu", "cuda"], about("where the model runs")] = "cpu"
    dtype: Annotated[Literal["float32", "bfloat16", "float16"], about("the precision of the base model", OWN_MODEL)] = (
        "float32"
    )
    quantization: Annotated[Literal["nf4"] | None, about("hold the base model in 4 bits (QLoRA)", OWN_MODEL)] = None
    generator: Annotated[str, about("what writes the replies")] = "transformers"
    vllm_server: Annotated[
        str | None, about("sample with your own vLLM server; the URL ends in /v1", ("generator", "--generator vllm"))
    ] = None
    vllm: Annotated[dict[str, Any], about("extra options of `vllm serve`", ("generator", "--generator vllm"))] = {}
    max_gap: Annotated[Positive, about("stop if sampler and trainer differ by more, in log-probability", TRAINING)] = (
        0.1
    )
    batch_tokens: Annotated[Count, about("tokens in one backward pass; lower it to save memory", TRAINING)] = 8192
    cache_tokens: Annotated[
        Count, about("tokens held while sampling; lower it to save memory", ("generator", "--generator transformers"))
    ] = 32768
    reserve_gib: Annotated[Amount, about("GPU memory left free for a task's own programs", OWN_MODEL)] = 0.0
    checkpoint_every: Annotated[Count, about("steps between checkpoints", TRAINING)] = 5
    keep_checkpoints: Annotated[Count, about("how many of the newest checkpoints are kept", TRAINING)] = 5
    concurrency: Annotated[Parallel, about("requests to an endpoint at a time", ENDPOINT)] = 16
    request_seconds: Annotated[Seconds, about("how long a server may take over one reply", ENDPOINT)] = 900.0
    workers: Annotated[Parallel | None, about("programs scored at a time (default: the usable cores)")] = None
    collective_seconds: Annotated[Seconds, about("how long a rank waits for another in an update", OWN_MODEL)] = 1800.0
    ray: Annotated[str | None, about("score on this Ray cluster: HOST:PORT, or auto")] = None
    sandbox: Annotated[Mode, about("`limits` accepts limits on time and memory alone")] = "confined"

    # The settings that an extension brings, such as the tuner's. A run opens without knowing what they mean.
    extra: Settings = {}

    @property
    def fills_its_gpu(self) -> bool:
        return self.device == "cuda" and not self.reserve_gib

    def pick[Part](self, part: type[Part]) -> Part:
        """The few settings that one part needs, as the NamedTuple in which it declares them."""
        return part(*(getattr(self, name) for name in part._fields))  # type: ignore[attr-defined]


# The first setting of each group above, with the group's title in `--help`.
SECTIONS = {"task": "the problem", "out": "the run", "model": "the model", "parents": "the search"}
SECTIONS |= {"reward": "learning", "strategy": "ideation", "report_to": "the machine"}
LIMITS = ("steps", "attempts", "minutes", "tokens", "cost", "patience", "target")
IDEATION = ("strategy", "words", "stimuli", "warm_up", "choices", "explore", "embedder", "code_model", "code_endpoint")
# These say where and how fast a run goes, and not what it does, so they may change when it is continued.
ADJUSTABLE = {
    *LIMITS,
    *("price", "temperature"),  # The run records a change of temperature.
    *("out", "report_to", "workers", "ray", "sandbox", "checkpoint_every", "keep_checkpoints", "collective_seconds"),
    *("endpoint", "code_endpoint", "key_variable", "request", "request_seconds", "concurrency"),
    *("generator", "vllm_server", "vllm", "max_gap", "device", "dtype", "quantization", "reserve_gib"),
    *("context", "reply_tokens", "thinking_tokens", "batch_tokens", "cache_tokens"),
}


def template_variables(thinking: bool, chat_template_kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """What a chat template is given. `enable_thinking` is the name that Qwen, SmolLM and most others have agreed on."""
    return ({} if thinking else {"enable_thinking": False}) | dict(chat_template_kwargs)


def as_settings(config: Config) -> Settings:
    """As plain data, with an extension's settings beside the others."""
    settings: Settings = msgspec.to_builtins(config)
    extra = settings.pop("extra")
    return settings | extra


def as_config(settings: Settings) -> Config:
    own = {name: settings[name] for name in Config.__struct_encode_fields__ if name in settings}
    extra = {name: value for name, value in settings.items() if name not in own}
    return files.convert(own | {"extra": extra}, Config, "Options")
