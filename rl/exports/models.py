"""The adapter with a model card, and the model with the adapter merged in."""

from pathlib import Path

import yaml

from upslope.envs import files
from upslope.envs.errors import UserError
from upslope.rl.runs.provenance import seen_by
from upslope.rl.runs.run import Run
from upslope.rl.training import checkpoints

CARD = """\
---
{metadata}---

# {title}

Trained with Upslope by GRPO on its own `{edit}` edits of programs, which a verifier scored. This is step {step}
of a run with {parents} parents x {samples} replies a step, a learning rate of {rate:g} and LoRA rank {rank}.

| Task of that run | Better | Seed | Best in the run |
|---|---|---|---|
{rows}
{warnings}
The scores are those of the whole search, tuning included, and say nothing about the model by itself. `upslope evaluate`
compares it with its base model. It has been trained on: {trained}. The base model's licence applies.

```python
{usage}
```
"""


def adapter_of(run: Run) -> Path:
    if not (newest := checkpoints.newest(run.folder)):
        raise UserError(f"{run.folder} has no adapter: only `train` makes one.")
    return checkpoints.checked(newest)


def adapter(run: Run, folder: Path) -> None:
    for name, content in checkpoints.read_adapter(adapter_of(run)).items():
        files.write(folder / name, content)
    usage = 'from peft import AutoPeftModelForCausalLM\n\nmodel = AutoPeftModelForCausalLM.from_pretrained("adapter")'
    files.write(folder / "README.md", _card(run, "adapter", usage))


def merged(run: Run, folder: Path) -> None:
    """The merged model is always in float32, because bfloat16 weights would round most of a small update away."""
    import peft
    from transformers import AutoConfig, AutoTokenizer

    from upslope.rl.training.architectures import loader_for
    from upslope.rl.training.chat import loading

    with loading(f"the model '{run.config.model}'"):
        loader = loader_for(AutoConfig.from_pretrained(run.config.model), adapter_of(run))
        base = loader.from_pretrained(run.config.model, dtype="float32")
        tokenizer = AutoTokenizer.from_pretrained(run.config.model)
        model = peft.PeftModel.from_pretrained(base, adapter_of(run), torch_device="cpu").merge_and_unload()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    usage = 'from transformers import AutoModelForCausalLM\n\nmodel = AutoModelForCausalLM.from_pretrained("merged")'
    files.write(folder / "README.md", _card(run, "finetune", usage))


def _card(run: Run, relation: str, usage: str) -> str:
    config, checkpoint, base = run.config, adapter_of(run), run.config.model or ""
    metadata = {"library_name": "peft" if relation == "adapter" else "transformers", "pipeline_tag": "text-generation"}
    metadata |= {} if Path(base).is_absolute() else {"base_model": base, "base_model_relation": relation}
    rows = [
        f"| {_plain(task.id)} | {'higher' if task.spec.direction == 'max' else 'lower'} | {run.seed(task).score:.6g} "
        f"| {run.best(task).score:.6g} |"
        for task in run.tasks
    ]
    return CARD.format(
        metadata=yaml.safe_dump(metadata | {"tags": ["upslope", "grpo", "lora"]}),
        title=f"{_plain(Path(base).name)}, trained by Upslope",
        edit=config.edit,
        step=checkpoints.step_of(checkpoint),
        parents=config.parents,
        samples=config.samples,
        rate=config.learning_rate,
        rank=config.lora_rank,
        rows="\n".join(rows),
        warnings="".join(f"\n{_plain(text)}\n" for task in run.tasks for text in run.scores(task)["warnings"]),
        trained=", ".join(map(_plain, seen_by(checkpoint).task_ids or ["tasks that are no longer on record"])),
        usage=usage,
    )


def _plain(name: str) -> str:
    """Escape a name, so that Markdown shows it as plain text."""
    return "".join(letter if letter.isalnum() or letter in " -.,:'" else f"&#{ord(letter)};" for letter in name)
