"""Completes a user's settings with those that suit this machine, and with the preset that suits this model."""

import os
from collections.abc import Sequence
from pathlib import Path

from upslope.envs.errors import UserError
from upslope.rl import options, presets, registry
from upslope.rl.config import LIMITS, Config, Settings, as_config, as_settings
from upslope.rl.training import checkpoints, distilled, memory_plan
from upslope.rl.types import ModelInfo, Problem

MACHINE: dict[str, Settings] = {
    "cpu": {"model": "HuggingFaceTB/SmolLM2-135M-Instruct"},
    # Strong at code for its size, and it answers without long reasoning. It trains on a 24 GB card.
    "cuda": {"model": "Qwen/Qwen3-4B-Instruct-2507", "dtype": "bfloat16", "checkpoint_every": 1},
}
HALF_PRECISION_FROM = 10**9  # Parameters. On a CPU too, float32 would need twice the memory of such a model's file.
MINUTES = {"cpu": 5, "cuda": 60}
ENGINES = ("transformers", "vllm")  # The built-in generators that sample a model of our own.


def complete(given: Settings, learns: bool, problems: Sequence[Problem] = ()) -> Config:
    settings = _with_adapter(with_generator(given)) if given.get("checkpoint") else with_generator(given)
    if not has_own_model(settings):
        model = _described(settings)
        return as_config(_with_preset(settings | {"model": model.name}, model, {"steps": model.steps}, problems))

    from upslope.rl.generators.colocated import python_with_vllm
    from upslope.rl.training.architectures import describe
    from upslope.rl.training.model import default_device, gpu_has_bfloat16, gpu_memory

    device = settings["device"] = settings.get("device") or default_device()
    # vLLM would quantize the model anew. The trainer's own copy is certain to be the policy.
    can_use_vllm = device == "cuda" and not settings.get("quantization") and python_with_vllm()
    settings.setdefault("generator", "vllm" if can_use_vllm else "transformers")
    if device == "cuda" and not gpu_has_bfloat16() and settings.setdefault("dtype", "float16") == "bfloat16":
        raise UserError("This GPU has no bfloat16. Leave --dtype out, and it uses float16.")
    served = _described(settings) if settings.get("vllm_server") else None
    settings = MACHINE[device] | ({"model": served.name} if served else {}) | settings
    shape = describe(name := model_name(settings["model"]))
    if shape.parameters >= HALF_PRECISION_FROM:
        settings.setdefault("dtype", "bfloat16")
    context = min(filter(None, (shape.context, served and served.context)), default=None)
    model = ModelInfo(name, shape.parameters, context)
    settings = _with_preset(settings | {"model": name}, model, {"minutes": MINUTES[device]}, problems)
    if device == "cuda":
        wanted = as_config(settings).pick(memory_plan.Settings)
        plan = memory_plan.divide(shape, wanted, learns, free=gpu_memory()[0])
        fitted = memory_plan.settings_that_fit(plan, wanted, exact_context="context" in given)
        settings = _filling_the_card(plan, settings, problems) | fitted | settings | {"context": fitted["context"]}
    return as_config(settings)


def _filling_the_card(plan: memory_plan.Plan, settings: Settings, problems: Sequence[Problem]) -> Settings:
    """Scoring overlaps sampling, unless a task's programs are timed, may be, or need the GPU themselves."""
    if settings["preset"] != "default":
        return {}
    ranks, tasks = int(os.environ.get("WORLD_SIZE", "1")), [problem.task for problem in problems]
    is_delicate = any(task.noisy or task.adapter or task.spec.grants.gpu or task.spec.limits.workers for task in tasks)
    return {"parents": memory_plan.parents_for(plan, Config().parents, ranks), "ahead": bool(tasks) and not is_delicate}


def with_generator(given: Settings) -> Settings:
    """A server's URL says which generator is meant."""
    if given.get("generator", ENGINES[0]) in ENGINES and (given.get("endpoint") or given.get("vllm_server")):
        return given | {"generator": "endpoint" if given.get("endpoint") else "vllm"}
    return dict(given)


def has_own_model(settings: Settings) -> bool:
    """Whether the generator samples a model that we load. Only such a model can have an adapter."""
    name = with_generator(settings).get("generator", ENGINES[0])
    return name in ENGINES or registry.load("generator", name).has_actor


def choose_preset(given: Settings, parameters: int | None, problems: Sequence[Problem]) -> str:
    """The model's size and the tasks decide. So does `--edit`, for a format that needs settings of its own."""
    ideates = bool(given.get("strategy"))
    chosen = (each.choose_preset(parameters, problems, given.get("edit"), ideates) for each in registry.extensions())
    return next(filter(None, chosen), "ideation" if ideates else "default")


def longest_context(config: Config) -> int:
    """The context that the user asks for, as far as the model has one that long."""
    chosen = {name: getattr(config, name) for name in ("model", "generator", "endpoint", "key_variable", "vllm_server")}
    return complete(chosen | {"context": config.context, "reply_tokens": 1, "device": "cpu"}, learns=False).context


def model_name(name: str) -> str:
    """A folder is named by its whole path, so that the run can be continued from anywhere."""
    folder = Path(name).expanduser()
    return str(folder.resolve()) if folder.is_dir() else name


def _described(settings: Settings) -> ModelInfo:
    generator = registry.load("generator", settings["generator"])
    with registry.blaming([generator]):
        model = generator.hook("describe", options.offered(as_config(settings)))
    return model or ModelInfo(settings.get("model") or generator.name.rpartition(":")[2])


def _with_preset(given: Settings, model: ModelInfo, limit: Settings, problems: Sequence[Problem]) -> Settings:
    """The user's settings come first, then the preset's, then those of the task's own config, if it has one."""
    name = given.get("preset") or choose_preset(given, model.parameters, problems)
    preset = options.read(presets.path_of(name))
    carried: Settings = {}
    if given.get("strategy"):
        preset = options.read(presets.path_of("ideation")) | preset
        preset["warm_up"] = min(max((preset | given)["attempts"] // 3, 2), Config().warm_up)
    elif len(problems) == 1:
        carried = options.checked(problems[0].task.settings, f"The config of {problems[0].task.id}")
    longest_reply = min(carried.pop("reply_tokens", Config().reply_tokens), preset.pop("reply_tokens", 1 << 30))
    settings = {"preset": name} | carried | preset
    if problems and all(problem.task.spec.objectives for problem in problems) and not given.get("strategy"):
        settings |= {"sampler": "pareto", "reward": "pareto"}
    limit = {key: settings.pop(key) for key in settings.keys() & LIMITS} or limit
    settings |= ({} if given.keys() & LIMITS else limit) | given
    config = as_config(settings)
    context = min(config.context, model.context or config.context)
    # An edit format whose replies are always short says so itself.
    reply = getattr(registry.load("edit", config.edit).target, "reply_tokens", min(longest_reply, context // 2))
    extra = {name: field.default for name, field in options.fields().items() if name not in as_settings(config)}
    return extra | {"reply_tokens": reply} | settings | {"context": context}


def _with_adapter(given: Settings) -> Settings:
    """An adapter fixes the model, and a distilled one is asked as its teachers were."""
    if given.get("endpoint"):
        raise UserError("--checkpoint cannot be used with --endpoint: load the adapter into the server instead.")
    adapter = checkpoints.locate(given["checkpoint"])
    fixed = checkpoints.settings_of(adapter)
    if given.get("model") and model_name(given["model"]) != fixed["model"]:
        raise UserError(f"The adapter {adapter} was trained on {fixed['model']}, not on {given['model']}.")
    for name in ("lora_rank", "lora_alpha"):
        if given.get(name, fixed[name]) != fixed[name]:
            raise UserError(f"The adapter {adapter} has {name} {fixed[name]}, which cannot change to {given[name]}.")
    return distilled.prompting(adapter) | given | fixed | {"checkpoint": str(adapter)}
