"""Dividing a GPU's memory between the trainer and the sampler. docs/gpus.md works through the default."""

from typing import NamedTuple

from upslope.envs.errors import UserError

GIB = 1 << 30
SPARE = 1.0 * GIB  # For fragmentation, and for kernels that load later.
CONTEXT = 0.6 * GIB  # A CUDA context. vLLM makes its own before it starts counting.
ENGINE = 1.5 * GIB  # vLLM's own CUDA context, graphs and activations. Most of it stays while vLLM sleeps.
UPDATE = 2.5 * GIB  # The head's logits, a chunk at a time, and the copies of shared keys in one layer.
SHORTEST_PROMPT = 1024
LARGEST_BATCH = 32768
NF4_BYTES = 0.516  # Four bits, and a quantized scale for every 64 weights.
GROUP_TOKENS, MOST_PARENTS = 8192, 16  # A usual prompt with its eight replies, and the most groups for one card.


class Settings(NamedTuple):
    model: str
    dtype: str
    quantization: str | None
    context: int
    reply_tokens: int
    lora_rank: int
    generator: str
    vllm_server: str | None
    reserve_gib: float


class Shape(NamedTuple):
    parameters: int
    context: int | None
    layers: int
    width: int
    inner_width: int
    cached_width: int  # The keys and values of one token, over all layers.
    adapted_width: int  # Inputs plus outputs, over all linear layers: a LoRA adapter has this many weights per rank.
    linear_parameters: int  # Those that can be quantized.
    has_vision: bool


class Plan(NamedTuple):
    """How the memory is divided. The sizes are in bytes, and the last two fields are numbers of tokens."""

    free: float
    weights: float
    adapter: float  # With its gradients and AdamW's two moments.
    engine: float  # All that vLLM may use while it is awake.
    cache: float
    host: float  # The host's memory, in which each copy of the weights waits while the other is on the GPU.
    token: float  # What one token takes in an update.
    cache_tokens: int | None  # None where this GPU does not sample, or does not train.
    batch_tokens: int | None


def divide(shape: Shape, settings: Settings, learns: bool, free: float) -> Plan:
    size = 4 if settings.dtype == "float32" else 2
    weights = shape.parameters * size - (shape.linear_parameters * (size - NF4_BYTES) if settings.quantization else 0)
    adapter = 16 * settings.lora_rank * shape.adapted_width if learns else 0
    colocated = settings.generator == "vllm" and not settings.vllm_server
    room = free - SPARE - settings.reserve_gib * GIB - adapter
    # The trainer's weights leave the GPU while vLLM is awake, unless they are quantized.
    engine = room - (weights if learns and settings.quantization else 0) if colocated else 0
    cache = (engine if colocated else room) - weights - ENGINE
    # In a large batch, the backward pass recomputes: it keeps each layer's input, and the whole of one layer at a time.
    layer = 3 * (6 * shape.width + 4 * shape.inner_width)
    token = size * (shape.layers * shape.width + layer)
    batch_tokens = int((room - weights - UPDATE - (ENGINE if colocated else 0)) // token) if learns else None
    cache_tokens = None if settings.vllm_server else int(cache // max(shape.cached_width * size, 1024))
    host = weights * (1 if settings.quantization else 2) if colocated and learns else 0
    return Plan(free, weights, adapter, engine, cache, host, token, cache_tokens, batch_tokens)


def parents_for(plan: Plan, least: int, ranks: int) -> int:
    """As many groups as the cache can sample at a time, since a larger batch costs little more."""
    return ranks * min(max((plan.cache_tokens or 0) // GROUP_TOKENS, least), max(MOST_PARENTS, least))


def check_host(plan: Plan, settings: Settings, available: float) -> None:
    if plan.host > available:
        raise UserError(
            f"While vLLM and the trainer take turns, {settings.model} needs {plan.host / GIB:.0f} GiB of the host's "
            f"memory, and {available / GIB:.0f} GiB are free for it. `--generator transformers` needs none."
        )


def settings_that_fit(plan: Plan, settings: Settings, exact_context: bool) -> dict[str, int]:
    """The longest context and largest batch that fit, or a refusal that says what to change.

    With `exact_context`, the user has asked for the context, so a shorter one will not do.
    """
    longest = min(tokens for tokens in (plan.cache_tokens, plan.batch_tokens, settings.context) if tokens is not None)
    needed = settings.context if exact_context else min(settings.reply_tokens + SHORTEST_PROMPT, settings.context)
    if longest < needed:
        changes = ["lower --context and --reply-tokens"] if longest > SHORTEST_PROMPT else []
        changes += ["use --dtype bfloat16"] if settings.dtype == "float32" else []
        changes += [] if settings.quantization else ["use --quantization nf4"]
        changes += ["sample on another GPU with --vllm-server"] if plan.engine and plan.batch_tokens is not None else []
        memory = f"its weights take {plan.weights / GIB:.1f} of the {plan.free / GIB:.1f} GiB that are free"
        room = f"which leaves room for {max(longest, 0):,} tokens where {needed:,} are needed"
        advice = ", or ".join([*changes, "choose a smaller --model"])
        raise UserError(f"{settings.model} does not fit: {memory}, {room}. You can {advice}.")
    fitted = {"context": max(needed, longest if longest == settings.context else longest // 256 * 256)}
    fitted |= {"cache_tokens": plan.cache_tokens} if plan.cache_tokens else {}
    return fitted | ({"batch_tokens": min(plan.batch_tokens, LARGEST_BATCH)} if plan.batch_tokens else {})
