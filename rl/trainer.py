"""GRPO updates from finished groups. This is the only module that touches TRL, and it overrides private methods."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import PrinterCallback, TrainerCallback
from trl import GRPOConfig, GRPOTrainer

from upslope.buffers.records import Rollout
from upslope.envs.errors import MachineError
from upslope.rl import sharing
from upslope.rl.config import Config
from upslope.rl.model import Model, memory_explained

Batch = Sequence[tuple[Rollout, float]]  # A step's replies, each with its advantage.


def arguments(config: Config, folder: Path) -> GRPOConfig:
    args = GRPOConfig(
        output_dir=str(folder),
        use_cpu=config.device == "cpu",
        bf16=config.dtype == "bfloat16",
        gradient_checkpointing=config.recompute,
        disable_dropout=True,  # The policy that is trained must be the one that was sampled.
        seed=config.seed,
        temperature=config.temperature,
        max_completion_length=config.reply_tokens,
        loss_type=config.loss,
        optim="adamw_torch_fused",
        learning_rate=config.learning_rate,
        lr_scheduler_type="constant",
        adam_beta2=config.adam_beta2,
        weight_decay=config.weight_decay,
        # The loop turns once for each batch that it is fed, whatever its size. These describe the placeholder data.
        max_steps=sys.maxsize,
        per_device_train_batch_size=2,
        num_generations=2,
        dataloader_pin_memory=False,
        save_strategy="no",
        logging_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    args._n_gpu = min(args.n_gpu, 1)  # Other visible GPUs are not ours.
    return args


class Trainer(GRPOTrainer):
    def __init__(self, model: Model, config: Config, folder: Path) -> None:
        super().__init__(
            model=model.network,
            processing_class=model.tokenizer,
            args=arguments(config, folder),
            reward_funcs=lambda completions, **_: [None] * len(completions),
            train_dataset=Dataset.from_dict({"prompt": [""]}),
        )
        self.remove_callback(PrinterCallback)
        self.shares, self.batch_tokens = model.shares, config.batch_tokens
        self.beta = config.kl  # Set only now, or TRL would take a continued run's adapter for the reference.
        self.create_optimizer()
        self.batch: Batch | None = None
        self.figures: dict[str, float] = {}  # Of the newest update.

    def learn(self, batches: Iterator[Batch]) -> None:
        """One update for each batch. The next batch is asked for only after the update, so it can use the new model."""
        trainer = self

        class Feed(TrainerCallback):
            def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
                trainer.batch = next(batches, None)
                control.should_training_stop = trainer.batch is None

        self.batch = next(batches, None)
        if self.batch is not None:
            self.add_callback(feed := Feed())
            self.train()
            self.remove_callback(feed)

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any) -> Tensor:
        assert self.batch
        return self.accumulate(model, self.batch)

    def accumulate(self, model: Any, batch: Batch) -> Tensor:
        """Add the batch's gradient to the adapter's, a few rows at a time, and return the loss."""
        model.train()
        self.current_gradient_accumulation_steps = 1
        tokens = torch.tensor(float(sum(len(rollout.reply) for rollout, _ in batch)), device=self.args.device)
        # A row without advantage has no gradient, but it still counts in the averages below.
        rows = [(rollout, advantage) for rollout, advantage in batch if advantage or self.beta] or batch[:1]
        total = torch.zeros((), device=self.args.device)
        for part in self._parts(rows):
            with memory_explained("lower --batch-tokens, or use --recompute"):
                loss = self._compute_loss(model, self._inputs(model, part) | {"num_items_in_batch": tokens})
                loss = loss if self.loss_type == "dapo" else loss * len(part) / len(batch)
                self.accelerator.backward(loss)
            total += loss.detach()
        norm = torch.nn.utils.get_total_norm([weight.grad for weight in model.parameters() if weight.grad is not None])
        if not norm.isfinite():
            raise MachineError("the gradient is not finite, so the adapter was left as it was")
        logged = self._metrics["train"]
        self.figures = {"loss": total.item(), "gradient_norm": norm.item()}
        self.figures |= {name: sum(logged[name]) / len(logged[name]) for name in ("entropy", "kl") if name in logged}
        logged.clear()
        return total

    def _parts(self, rows: Batch) -> Iterator[Batch]:
        part: list[tuple[Rollout, float]] = []
        size = 0
        for row in rows:
            prompt, reply = row[0].prompt, row[0].reply
            size += len(reply) + (0 if self.shares and part and part[-1][0].prompt == prompt else len(prompt))
            # Without sharing a part holds one prompt, since padding on the left would shift learnt positions.
            if part and (size > self.batch_tokens or (not self.shares and part[-1][0].prompt != prompt)):
                yield part
                part, size = [], len(prompt) + len(reply)
            part.append(row)
        yield part

    def _inputs(self, model: Any, rows: Batch) -> dict[str, Tensor]:
        """The rows as TRL's loss takes them."""

        def padded(lists: list[list[int]], side: str) -> tuple[Tensor, Tensor]:
            ids = pad_sequence(list(map(torch.tensor, lists)), True, -1, side).to(self.args.device)
            return ids.clamp(min=0), (ids >= 0).long()

        prompts, prompt_mask = padded([rollout.prompt for rollout, _ in rows], "left")
        replies, reply_mask = padded([rollout.reply for rollout, _ in rows], "right")
        inputs = {"prompt_ids": prompts, "prompt_mask": prompt_mask, "completion_ids": replies}
        inputs |= {
            "completion_mask": reply_mask,
            "advantages": prompts.new_tensor([a for _, a in rows], dtype=torch.float),
        }
        if self.beta:
            ids, mask = torch.cat([prompts, replies], 1), torch.cat([prompt_mask, reply_mask], 1)
            with torch.no_grad(), self.model.disable_adapter():
                inputs["ref_per_token_logps"] = self._get_per_token_logps_and_entropies(
                    model, ids, mask, replies.shape[1]
                )[0]
        return inputs

    def _get_per_token_logps_and_entropies(
        self, model: Any, input_ids: Tensor, attention_mask: Tensor, logits_to_keep: int, **options: Any
    ) -> tuple[Tensor, Tensor | None, Tensor | None]:
        if not self.shares:
            return super()._get_per_token_logps_and_entropies(
                model, input_ids, attention_mask, logits_to_keep, **options
            )
        real, in_reply = attention_mask.bool(), attention_mask[:, -logits_to_keep:].bool()
        sequences = [ids[mask].tolist() for ids, mask in zip(input_ids, real, strict=True)]
        tree = sharing.Tree([sequence[:-1] for sequence in sequences], input_ids.device)
        # Each reply token is predicted at the position before it. The head sees those positions alone, each pair once.
        before = [at for path, count in zip(tree.paths, in_reply.sum(1).tolist(), strict=True) for at in path[-count:]]
        pairs = torch.stack([input_ids.new_tensor(before), input_ids[:, -logits_to_keep:][in_reply]])
        (positions, labels), places = pairs.unique(dim=1, return_inverse=True)

        def select(module: Any, args: Any, output: Any) -> Any:
            return replace(output, last_hidden_state=output.last_hidden_state.index_select(1, positions))

        with self.model.get_base_model().base_model.register_forward_hook(select), self.accelerator.autocast():
            output = model(**tree.inputs(), shift_labels=labels[None], fused_lm_head=True)
        logps, entropies = (
            values.new_zeros(in_reply.shape).masked_scatter(in_reply, values[0].index_select(0, places))
            for values in (output.log_probs, output.entropy)
        )
        return logps, entropies, None

    def _send_telemetry(self) -> None:
        """Nothing leaves the machine."""
