"""Every setting of a run. Each is a key in a YAML file and a flag. defaults.py suits them to the machine and model."""

from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from upslope.buffers.records import MAX_WIDTH
from upslope.envs import files
from upslope.envs.errors import UserError, suggest
from upslope.envs.sandbox.protocol import Mode
from upslope.envs.task import Count, Seconds
from upslope.rl.rewards import Shaping

PRESETS = Path(__file__).with_name("presets")
Settings = dict[str, Any]  # The keys that a user gave, without the defaults.

Width = Annotated[int, Meta(ge=1, le=MAX_WIDTH - 1000)]  # The rest is for rounds of tuning.
Trials = Annotated[int, Meta(ge=0, le=MAX_WIDTH - 1)]
Positive = Annotated[float, Meta(gt=0, le=1e9)]
Amount = Annotated[float, Meta(ge=0, le=1e9)]
Share = Annotated[float, Meta(ge=0, lt=1)]
Parallel = Annotated[int, Meta(ge=1, le=1024)]


def about(text: str) -> Meta:
    return Meta(description=text)


class Config(msgspec.Struct, frozen=True, forbid_unknown_fields=True, rename={"from_run": "from"}):
    # The problem
    task: Annotated[list[str], about("built-in ids, task folders, or folders of them")] = []
    param: Annotated[dict[str, Any], about("task parameters")] = {}
    data: Annotated[list[str], about("your own instances, for a task that loads them")] = []
    timeout: Annotated[Seconds | None, about("seconds that a program may run, in place of the task's limit")] = None

    # The run
    out: Annotated[str | None, about("the run's folder; an existing run is continued")] = None
    from_run: Annotated[str | None, about("start from another run's best programs, rescored, and its adapter")] = None
    seed: Annotated[int, Meta(ge=0, lt=1 << 32), about("the random seed")] = 0
    steps: Annotated[int, Meta(ge=0, le=10**9), about("stop after this many steps in all")] | None = None
    attempts: Annotated[int, Meta(ge=0), about("stop after this many attempts in all")] | None = None
    minutes: Annotated[Positive | None, about("stop after this many minutes in all")] = None
    tokens: Annotated[int, Meta(ge=1), about("stop after this many generated tokens in all")] | None = None
    target: Annotated[float, Meta(ge=-1e308, le=1e308), about("stop once the score is this good")] | None = None

    # The model
    model: Annotated[str | None, about("a Hugging Face id or a folder; with --endpoint, the server's name for it")] = (
        None
    )
    checkpoint: Annotated[str | None, about("the adapter to start from: a checkpoint, or a run for its newest")] = None
    endpoint: Annotated[str | None, about("search with an OpenAI-compatible server; the URL ends in /v1")] = None
    key_variable: Annotated[str | None, about("the variable with the endpoint's key, if not OPENAI_API_KEY")] = None
    request: Annotated[dict[str, Any], about("extra fields for an endpoint's requests; null removes one")] = {}
    temperature: Annotated[float, Meta(ge=0.01, le=10), about("the sampling temperature")] = 1.0
    context: Annotated[Count, about("tokens in a prompt and its reply together, at most")] = 32768
    reply_tokens: Annotated[Count, about("tokens in a reply, at most")] = 4096
    thinking_tokens: Annotated[Count | None, about("a reasoning model is made to answer after this many")] = None

    # The search
    parents: Annotated[Width, about("parents drawn in a step")] = 4
    samples: Annotated[Width, about("replies for each parent")] = 8
    edit: Annotated[Literal["diff", "rewrite", "line", "move", "constant"], about("the edit format")] = "diff"
    details: Annotated[bool, about("put the score, feedback and advice into prompts")] = True
    sampler: Annotated[
        Literal["rank", "diverse", "islands", "puct", "seeds", "walk"], about("how parents are drawn")
    ] = "rank"
    mean_rank: Annotated[float, Meta(gt=0, le=1000), about("rank and diverse samplers: the mean rank of a parent")] = (
        3.0
    )
    population: Annotated[int, Meta(ge=2, le=10**6), about("islands sampler: programs kept")] = 10_000
    archive: Annotated[Count, about("islands sampler: the size of the elite archive; puct: programs kept")] = 1000
    islands: Annotated[Parallel, about("islands sampler: the number of islands")] = 10
    restart_after: Annotated[
        int, Meta(ge=0, le=10**9), about("go back to the seeds after this many steps without progress; 0 never")
    ] = 0
    warm_start: Annotated[bool, about("let a child start from its parent's solution")] = False
    repair: Annotated[bool, about("ask once more for some of the edits that failed, with the error shown")] = False
    ahead: Annotated[
        bool, about("generate the next step while this one is scored, with the model one update behind")
    ] = False
    tune: Annotated[bool, about("tune promising programs' numeric constants with an optimiser")] = False
    tune_rounds: Annotated[int, Meta(ge=0, le=1000), about("programs tuned in a step, with 24 trials each")] = 2
    fit_trials: Annotated[Trials, about("tuning trials in a step for the numbers that its edits bring in")] = 0
    polish_trials: Annotated[Trials, about("tuning trials in a step that move a solution's own numbers")] = 0
    polish_after: Annotated[
        int, Meta(ge=0), about("steps before other edits than moves are polished; until then, fitted")
    ] = 32
    prune_trials: Annotated[Trials, about("tuning trials in a step that delete a term or a statement")] = 0

    # Learning
    reward: Annotated[Literal["rank", "gain", "progress", "score"], about("what a valid child earns")] = "rank"
    advantage: Annotated[
        Literal["standard", "centred", "entropic"], about("how a group's rewards become advantages")
    ] = "standard"
    shaping: Annotated[dict[str, Shaping], about("score reward: low, high, power and scale, by task id")] = {}
    lazy: Annotated[int, Meta(ge=1, le=3), about("penalise repeats of 1 the parent, 2 earlier steps, 3 anything")] = 3
    loss: Annotated[Literal["dapo", "grpo", "dr_grpo"], about("TRL's loss type")] = "dapo"
    learning_rate: Annotated[Amount, about("AdamW's constant learning rate")] = 4e-5
    adam_beta2: Annotated[Share, about("AdamW's second decay rate")] = 0.999
    weight_decay: Annotated[Amount, about("AdamW's weight decay")] = 0.0
    kl: Annotated[Amount, about("the weight of a KL penalty towards the base model")] = 0.0
    lora_rank: Annotated[Parallel, about("the adapter's rank")] = 16
    lora_alpha: Annotated[Count, about("the adapter's scale, times its rank")] = 32

    # Ideation
    strategy: Annotated[
        Literal["rsdict-sf", "rsdict", "repeated"] | None, about("steered words, random words, or none")
    ] = None
    words: Annotated[str | None, about("a file of your own words, to draw stimuli from")] = None
    stimuli: Annotated[int, Meta(ge=1, le=32), about("words for each solution")] = 4
    warm_up: Annotated[int, Meta(ge=2), about("solutions before steering begins")] = 100
    choices: Annotated[int, Meta(ge=2, le=64), about("sets of words that steering chooses among")] = 2
    explore: Annotated[float, Meta(ge=0, le=1), about("the share of steered solutions that aim for the unseen")] = 0.5
    embedder: Annotated[str, about("the sentence embedding model")] = "sentence-transformers/all-mpnet-base-v2"
    code_model: Annotated[str | None, about("the model that writes the code, if not the one with the ideas")] = None
    code_endpoint: Annotated[str | None, about("the server of the model that writes the code")] = None

    # The machine
    report_to: Annotated[list[Literal["tensorboard", "wandb"]], about("send metrics to tensorboard or wandb")] = []
    device: Annotated[Literal["cpu", "cuda"], about("where the model runs")] = "cpu"
    dtype: Annotated[Literal["float32", "bfloat16"], about("the precision of the base model")] = "float32"
    generator: Annotated[
        Literal["transformers", "vllm", "random"], about("what samples the model; `random` is a baseline without one")
    ] = "transformers"
    vllm_server: Annotated[str | None, about("sample with your own vLLM server; the URL ends in /v1")] = None
    vllm: Annotated[dict[str, Any], about("extra options of `vllm serve`, for the colocated vLLM")] = {}
    max_gap: Annotated[Positive, about("stop if sampler and trainer differ by more, in mean log-probability")] = 0.1
    batch_tokens: Annotated[Count, about("tokens in one backward pass; lower it to save memory")] = 8192
    cache_tokens: Annotated[Count, about("tokens held while sampling; lower it to save memory")] = 32768
    reserve_gib: Annotated[Amount, about("GPU memory left free for the programs of a task that grants the GPU")] = 0.0
    checkpoint_every: Annotated[Count, about("steps between checkpoints")] = 5
    keep_checkpoints: Annotated[Count, about("how many of the newest checkpoints are kept")] = 5
    concurrency: Annotated[Parallel, about("requests to an endpoint at a time")] = 16
    request_seconds: Annotated[Seconds, about("how long an endpoint may take over one reply")] = 900.0
    workers: Annotated[Parallel | None, about("programs scored at a time (default: the usable cores)")] = None
    collective_seconds: Annotated[Seconds, about("how long one rank waits for another within an update")] = 1800.0
    ray: Annotated[str | None, about("score on this Ray cluster: HOST:PORT, or auto")] = None
    sandbox: Annotated[Mode, about("`limits` accepts limits on time and memory alone")] = "confined"


LIMITS = ("steps", "attempts", "minutes", "tokens", "target")
IDEATION = ("strategy", "words", "stimuli", "warm_up", "choices", "explore", "embedder", "code_model", "code_endpoint")
# These say where and how fast a run goes, not what it does, so they may change when it is continued.
ADJUSTABLE = {
    *LIMITS,
    "report_to",
    "code_endpoint",
    "out",
    "endpoint",
    "key_variable",
    "device",
    "dtype",
    "batch_tokens",
    "cache_tokens",
    "reserve_gib",
}
ADJUSTABLE |= {"checkpoint_every", "keep_checkpoints", "concurrency", "workers", "sandbox", "context"}
ADJUSTABLE |= {
    "request",
    "reply_tokens",
    "thinking_tokens",
    "request_seconds",
    "generator",
    "vllm_server",
    "vllm",
    "max_gap",
    "ray",
    "collective_seconds",
}
CHOICES = {field.name for field in msgspec.structs.fields(Config) if "Literal" in repr(field.type)} - {"report_to"}


def preset_names() -> list[str]:
    return sorted(path.stem for path in PRESETS.glob("*.yaml"))


def gather(preset: str | None, file: str | None, flags: Settings) -> Settings:
    """The preset, then the file, then the flags, each checked by itself so that an error names its source."""
    if preset and preset not in preset_names():
        raise UserError(f"There is no preset called '{preset}'. {suggest(preset, preset_names())}")
    paths = [*([PRESETS / f"{preset}.yaml"] if preset else []), *([Path(file)] if file else [])]
    given: Settings = {}
    for where, layer in [*((str(path), files.read(path, parse_yaml)) for path in paths), ("Options", flags)]:
        new = checked(layer, where)
        given |= new | {"param": given.get("param", {}) | new.get("param", {})}
    return {key: value for key, value in given.items() if value is not None and (key != "param" or value)}


def checked(layer: Settings, where: str) -> Settings:
    """Some settings, each in its proper type."""
    whole = as_settings(files.convert(layer, Config, where))
    return {key: whole[key] for key in layer}


def as_settings(config: Config) -> Settings:
    return msgspec.to_builtins(config)


def as_config(settings: Settings) -> Config:
    return files.convert(settings, Config, "Options")


def parse_yaml(text: str) -> Settings:
    return tidied(files.yaml_table(text))


def tidied(table: dict[Any, Any]) -> Settings:
    """Keys and choices as people type them."""
    table = {str(key).lower().replace("-", "_"): value for key, value in table.items() if value is not None}
    table |= {key: str(table[key]).lower() for key in table.keys() & CHOICES}
    return table | {key: [table[key]] for key in ("task", "data", "report_to") if isinstance(table.get(key), str)}
