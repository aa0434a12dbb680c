"""The settings that suit this machine and this model, for whatever the user left open."""

from collections.abc import Sequence
from pathlib import Path

from upslope.envs.errors import UserError
from upslope.envs.task import Task
from upslope.rl.config import LIMITS, Config, Settings, as_config, checked
from upslope.rl.training import checkpoints, memory_plan

MACHINE: dict[str, Settings] = {
    "cpu": {"model": "HuggingFaceTB/SmolLM2-135M-Instruct"},
    # Strong at code for its size, and it answers without long reasoning. Two copies of it fit a 24 GB card.
    "cuda": {"model": "Qwen/Qwen3-4B-Instruct-2507", "dtype": "bfloat16", "checkpoint_every": 1},
}
SMALL_PARAMETERS = 10**9  # Below this a model cannot write a diff that applies, use a score, or choose a number.
SMALL_MODEL: Settings = {
    "edit": "line",
    "details": False,
    "tune": True,
    "tune_rounds": 1,
    "fit_trials": 24,
    "polish_trials": 42,
    "prune_trials": 6,
    "restart_after": 8,
    "reward": "gain",
    "advantage": "centred",
    "parents": 6,
    "samples": 4,
    "learning_rate": 6e-4,
}
MOVES: Settings = {
    "edit": "move",
    "details": False,
    "tune": True,
    "tune_rounds": 0,
    "polish_trials": 96,
    "sampler": "walk",
    "reward": "progress",
    "advantage": "centred",
    "parents": 2,
    "samples": 12,
    "learning_rate": 4e-4,
    "adam_beta2": 0.9,  # Gains shrink as the search goes on, and a longer memory would shrink the updates with them.
}
# Whoever sets one of these wants formulas edited.
FOR_FORMULAS = {"fit_trials", "tune_rounds", "prune_trials", "polish_after", "mean_rank", "warm_start"}
DESIGNER_PARAMETERS = 3 * 10**9  # Below this few designs become a function that works.
EDIT_TOKENS = {"line": 24, "move": 12}
SOLUTIONS = 100


def complete(given: Settings, learns: bool, tasks: Sequence[Task] = ()) -> Config:
    settings = given | (_fixed_by_adapter(given) if given.get("checkpoint") else {})
    if settings.get("generator") == "random":
        return as_config(_for_model(settings | {"model": "random edits"}, 1, None, {"steps": 100}, tasks))
    if settings.get("endpoint"):
        from upslope.rl.generators.endpoint import describe

        settings["model"], parameters, context = describe(as_config(given))
        return as_config(_for_model(settings, parameters, context, {"steps": 10}, tasks))

    from upslope.rl.generators.colocated import python_with_vllm
    from upslope.rl.training import model

    device = settings.setdefault("device", "cuda" if model.has_gpu() else "cpu")
    served_context = None
    if settings.get("vllm_server"):
        from upslope.rl.generators.vllm import describe_server

        served, served_context = describe_server(as_config(given))
        settings = {"model": served} | settings | {"generator": "vllm"}
    settings.setdefault("generator", "vllm" if device == "cuda" and python_with_vllm() else "transformers")
    settings = MACHINE[device] | settings
    settings["model"] = model_name(settings["model"])
    shape = model.describe(settings["model"])
    context = min(filter(None, (shape.context, served_context)), default=None)
    settings = _for_model(settings, shape.parameters, context, {"minutes": 5 if device == "cpu" else 60}, tasks)
    if device == "cuda":
        division = memory_plan.divide(shape, config := as_config(settings), learns, free=model.gpu_memory()[0])
        fitted = memory_plan.settings_that_fit(division, config, given)
        settings = fitted | settings | {"context": fitted["context"]}
    return as_config(settings)


def longest_context(config: Config) -> int:
    """The context that the user asks for, as far as the model has one that long."""
    free = {"context": config.context, "reply_tokens": 1, "device": "cpu", "steps": 1}
    chosen = {"model": config.model, "endpoint": config.endpoint, "vllm_server": config.vllm_server}
    return config.context if config.generator == "random" else complete(free | chosen, learns=False).context


def model_name(name: str) -> str:
    """A folder is named by its whole path, so that the run can be continued from anywhere."""
    folder = Path(name).expanduser()
    return str(folder.resolve()) if folder.is_dir() else name


def _for_model(
    given: Settings, parameters: int | None, context: int | None, limit: Settings, tasks: Sequence[Task]
) -> Settings:
    """The user's settings come first, then what the model needs, then what the task's own config asks for."""
    carried = checked(tasks[0].settings, f"The config of {tasks[0].id}") if len(tasks) == 1 else {}
    longest = carried.pop("reply_tokens", 4096)
    suited = SMALL_MODEL if parameters and parameters < SMALL_PARAMETERS else {}
    has_lines = all(task.is_python and task.seed for task in tasks)
    if suited and not has_lines:  # With no line to finish, it writes it all.
        suited, longest = {"edit": "rewrite", "learning_rate": suited["learning_rate"]}, min(longest, 512)
    moves = tasks and all(task.spec.prefers_moves for task in tasks) and not given.keys() & FOR_FORMULAS
    if given.get("edit", "move" if suited and moves else None) == "move":
        suited = MOVES if suited else MOVES | {"learning_rate": Config().learning_rate}
    if given.get("strategy"):  # One solution for each idea, as the model wrote it.
        warm_up = min(max(given.get("attempts", SOLUTIONS) // 3, 2), 100)
        formulas = parameters and parameters < DESIGNER_PARAMETERS and has_lines
        suited = {"edit": "line" if formulas else "rewrite", "parents": 8, "samples": 1, "warm_up": warm_up}
        carried, limit = {}, {"attempts": SOLUTIONS}
    limit = {key: carried.pop(key) for key in carried.keys() & LIMITS} or limit
    config = as_config(settings := carried | suited | ({} if given.keys() & LIMITS else limit) | given)
    context = min(config.context, context or config.context)
    reply = EDIT_TOKENS.get(config.edit) or min(longest, context // 2)
    return {"reply_tokens": reply} | settings | {"context": context}


def _fixed_by_adapter(given: Settings) -> Settings:
    if given.get("endpoint"):
        raise UserError("--checkpoint cannot be used with --endpoint: load the adapter into the server instead.")
    adapter = checkpoints.locate(given["checkpoint"])
    fixed = checkpoints.settings_of(adapter)
    if given.get("model") and model_name(given["model"]) != fixed["model"]:
        raise UserError(f"The adapter {adapter} was trained on {fixed['model']}, not on {given['model']}.")
    for name in ("lora_rank", "lora_alpha"):
        if given.get(name, fixed[name]) != fixed[name]:
            raise UserError(f"The adapter {adapter} has {name} {fixed[name]}, which cannot change to {given[name]}.")
    return fixed | {"checkpoint": str(adapter)}
