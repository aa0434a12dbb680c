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


class Settings(NamedTuple):
    model: str
    dtype: str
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
    key_width: int
    adapted_width: int  # Inputs plus outputs, over all linear layers: a LoRA adapter has this many weights per rank.


class Plan(NamedTuple):
    """How the memory is divided. The sizes are in bytes, and the last two fields are numbers of tokens."""

    free: float
    weights: float
    adapter: float  # With its gradients and AdamW's two moments.
    engine: float  # All that vLLM may use while it is awake.
    cache: float
    cache_tokens: int | None  # None where this GPU does not sample, or does not train.
    batch_tokens: int | None


def divide(shape: Shape, settings: Settings, learns: bool, free: float) -> Plan:
    size = 2 if settings.dtype == "bfloat16" else 4
    weights, adapter = shape.parameters * size, 16 * settings.lora_rank * shape.adapted_width if learns else 0
    colocated = settings.generator == "vllm" and not settings.vllm_server
    left = free - SPARE - settings.reserve_gib * GIB - adapter - (weights if learns or not colocated else 0)
    cache = left - (weights if colocated else 0) - ENGINE
    # In a large batch, the backward pass recomputes: it keeps each layer's input, and the whole of one layer at a time.
    layer = 3 * (6 * shape.width + 4 * shape.inner_width)
    per_token = size * (shape.layers * shape.width + layer)
    batch_tokens = int((left - UPDATE - (ENGINE if colocated else 0)) // per_token) if learns else None
    cache_tokens = None if settings.vllm_server else int(cache // (2 * shape.layers * shape.key_width * size))
    return Plan(free, weights, adapter, left if colocated else 0, cache, cache_tokens, batch_tokens)


def settings_that_fit(plan: Plan, settings: Settings, exact_context: bool) -> dict[str, int]:
    """The longest context and largest batch that fit, or a refusal that says what to change.

    With `exact_context`, the user has asked for the context, so a shorter one will not do.
    """
    longest = min(tokens for tokens in (plan.cache_tokens, plan.batch_tokens, settings.context) if tokens is not None)
    needed = settings.context if exact_context else min(settings.reply_tokens + SHORTEST_PROMPT, settings.context)
    if longest < needed:
        changes = ["lower --context and --reply-tokens"] if longest > SHORTEST_PROMPT else []
        changes += ["use --dtype bfloat16"] if settings.dtype == "float32" else []
        if plan.engine and plan.batch_tokens is not None:
            changes += [
                "sample on another GPU with --vllm-server",
                "use --generator transformers, which holds the weights once",
            ]
        memory = f"its weights take {plan.weights / GIB:.1f} of the {plan.free / GIB:.1f} GiB that are free"
        room = f"which leaves room for {max(longest, 0):,} tokens where {needed:,} are needed"
        advice = ", or ".join([*changes, "choose a smaller --model"])
        raise UserError(f"{settings.model} does not fit: {memory}, {room}. You can {advice}.")
    fitted = {"context": max(needed, longest if longest == settings.context else longest // 256 * 256)}
    fitted |= {"cache_tokens": plan.cache_tokens} if plan.cache_tokens else {}
    return fitted | ({"batch_tokens": min(plan.batch_tokens, LARGEST_BATCH)} if plan.batch_tokens else {})
