"""Supervised training of an adapter on the edits that improved a program, whichever model wrote them."""

import hashlib
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import batched
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from upslope.buffers import stats
from upslope.buffers.records import Attempt, Prompt, Rollout, random_for
from upslope.envs import files
from upslope.envs.errors import UserError, suggest
from upslope.envs.task import Task
from upslope.rl import defaults, registry
from upslope.rl.config import Config, Settings, as_settings
from upslope.rl.edits.reader.reasoning import without_reasoning
from upslope.rl.runs import provenance
from upslope.rl.runs.run import Run, locked
from upslope.rl.training import checkpoints, distilled

if TYPE_CHECKING:
    from upslope.rl.training.chat import Chat

EPOCHS, BATCH, LEARNING_RATE = 3, 8, 2e-4
DECIDING = ("model", "checkpoint", "seed", "learning_rate", "lora_rank", "lora_alpha")
SETTINGS = (
    *DECIDING,
    "context",
    "chat_template_kwargs",
    "device",
    "dtype",
    "quantization",
    "batch_tokens",
    "checkpoint_every",
)
# With these, our update on replies that all have the advantage 1 is the usual step of supervised training.
SUPERVISED = {"generator": "transformers", "temperature": 1.0, "loss": "dapo", "kl": 0.0, "ahead": False}


class Example(NamedTuple):
    child: Attempt
    parent: Attempt
    task: Task
    teacher: Config


def distill(
    names: Sequence[str], given: Settings, report: Callable[[str], None], epochs: int = EPOCHS, batch: int = BATCH
) -> dict[str, Any]:
    from upslope.rl.training.model import Model, ModelSettings, chat_for
    from upslope.rl.training.trainer import Trainer, TrainerSettings

    config, folder = _settings(given, epochs, batch), Path(given["out"]).expanduser()
    chat, found = chat_for(config.pick(ModelSettings)), examples_of(names, config.task)
    encoded = [(example, _tokens(example.child, chat)) for example in found]
    fitting = [(example, each) for example, each in encoded if len(each.prompt + each.reply) <= config.context]
    if not fitting:
        raise UserError(f"None of the {len(found)} improving edits fits the context of {config.context:,} tokens.")
    examples, rollouts = zip(*fitting, strict=True)
    batches, record = list(_batches(rollouts, epochs, batch, config.seed)), _record(examples, rollouts, config, batch)
    with locked(folder):
        done, losses = _begin(folder, record), list[float]()
        report(f"Training {config.model} on {len(examples):,} edits by {', '.join(record.teachers)}.")
        if done < len(batches):
            newest = checkpoints.newest(folder)
            start = newest or (Path(config.checkpoint) if config.checkpoint else None)
            model = Model(config.pick(ModelSettings), start, trainable=True, chat=chat)
            trainer = Trainer(model, config.pick(TrainerSettings), folder)
            if newest:
                checkpoints.restore_optimizer(newest, trainer.optimizer)
        for step in range(done + 1, len(batches) + 1):
            began = time.monotonic()
            losses.append(trainer.imitate(batches[step - 1]))
            report(f"step {step} of {len(batches)}: loss {losses[-1]:.4f}, {time.monotonic() - began:.1f} s")
            if step % config.checkpoint_every == 0 or step == len(batches):
                checkpoints.save(folder, step, checkpoints.encode_adapter(model.network), trainer.optimizer, keep=1)
    adapter = checkpoints.locate(str(folder))
    result: dict[str, Any] = {"out": str(folder), "checkpoint": str(adapter), "model": config.model}
    result |= {
        "teachers": record.teachers,
        "edits": len(examples),
        "too_long": len(found) - len(examples),
        "losses": losses,
    }
    return result | {"steps": checkpoints.step_of(adapter), "trained_on": provenance.seen_by(adapter).task_ids}


def examples_of(names: Sequence[str], tasks: Sequence[str]) -> list[Example]:
    """Each improving edit once. With `tasks`, only theirs."""
    found: dict[tuple[Any, ...], Example] = {}
    known = []
    for name in names:
        with Run.open(Path(name).expanduser()) as run:
            known += [task.id for task in run.tasks]
            for task in (task for task in run.tasks if not tasks or task.id in tasks):
                for child in stats.improving_replies(run.db, task.id):
                    parent = run.db.attempt(child.parent or 0)
                    example = Example(child, parent, task, run.config)
                    found.setdefault((task.id, parent.fingerprint, child.fingerprint), example)
    for id in tasks:
        if id not in known:
            raise UserError(f"None of these runs has the task '{id}'. {suggest(id, known)}")
    if not found:
        raise UserError("No reply in these runs improved on its parent, so there is nothing to learn from.")
    return list(found.values())


def _settings(given: Settings, epochs: int, batch: int) -> Config:
    if unused := sorted(given.keys() - {*SETTINGS, "task", "out"}):
        raise UserError(f"`distill` has no setting {unused[0]}.")
    if not given.get("out"):
        raise UserError("Name a folder for the adapter with --out.")
    if not given.keys() & {"model", "checkpoint"}:
        raise UserError("Name the model to train with --model, or an adapter to train further with --checkpoint.")
    if min(epochs, batch) < 1:
        raise UserError("The epochs and the batch must be at least 1.")
    # A teacher's reasoning is seldom on record, so the student learns to answer without any.
    settings = {"learning_rate": LEARNING_RATE} | given | SUPERVISED | {"thinking": False, "preset": "default"}
    return defaults.complete(settings, learns=True)


def _tokens(child: Attempt, chat: "Chat") -> Rollout:
    prompt = chat.encode(Prompt(child.prompt or "", child.prefill or "", child.earlier))
    if child.prefill:  # Such a reply is ended by a stop text, and not by the model.
        reply = chat.tokenizer.encode(child.reply or "", add_special_tokens=False)
    else:
        closing = "\n</think>\n\n" if chat.opens_reasoning(prompt) else ""
        answer = closing + without_reasoning(child.reply or "").strip()
        reply = [*chat.tokenizer.encode(answer, add_special_tokens=False), chat.tokenizer.eos_token_id]
    return Rollout(prompt, reply, logprobs=[])


def _batches(rollouts: Sequence[Rollout], epochs: int, size: int, seed: int) -> Iterator[list[Rollout]]:
    """Shuffled anew for each epoch. Within a batch equal prompts are neighbours, so that they are computed once."""
    for epoch in range(epochs):
        for batch in batched(random_for(seed, "distill", epoch).sample(rollouts, len(rollouts)), size):
            yield sorted(batch, key=lambda rollout: rollout.prompt)


def _record(examples: Sequence[Example], rollouts: Sequence[Rollout], config: Config, batch: int) -> distilled.Record:
    asked = Counter(
        distilled.Prompting(None if registry.is_custom(teacher.edit) else teacher.edit, teacher.details, teacher.system)
        for *_, teacher in examples
    )
    deciding = [rollouts, batch, [as_settings(config)[name] for name in DECIDING]]
    programs = {program.fingerprint or b"" for each in examples for program in (each.parent, each.child)}
    return distilled.Record(
        tasks={each.task.id: provenance.digest_of(each.task) for each in examples},
        programs=sorted(each.hex() for each in programs),
        teachers=sorted({each.teacher.model or each.teacher.generator for each in examples}),
        prompting=asked.most_common(1)[0][0],
        checkpoint=config.checkpoint,
        digest=hashlib.sha256(msgspec.json.encode(deciding)).hexdigest(),
    )


def _begin(folder: Path, record: distilled.Record) -> int:
    """Claim the folder, and return the number of steps that are done."""
    stored, newest = distilled.read(folder), checkpoints.newest(folder)
    if not stored and any(folder.iterdir()):
        raise UserError(f"{folder} is not empty, and `distill` did not make it. Choose another --out.")
    if stored and newest and stored.digest != record.digest:
        raise UserError(f"The adapter in {folder} was trained on other edits or settings. Choose another --out.")
    files.write_json(folder / distilled.RECORD, msgspec.to_builtins(record))
    return checkpoints.step_of(checkpoints.checked(newest)) if newest else 0
