"""GRPO updates from finished groups. This is the only module that touches TRL, and it overrides private methods."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.checkpoint import checkpoint
from transformers import PrinterCallback, TrainerCallback
from trl import GRPOConfig, GRPOTrainer

from upslope.buffers.records import Rollout
from upslope.envs.errors import MachineError
from upslope.rl.config import Config
from upslope.rl.training import kernels, prefix_attention
from upslope.rl.training.model import Model, memory_explained

Batch = Sequence[tuple[Rollout, float]]  # A step's replies, each with its advantage.
KEPT_ACTIVATION_BYTES = 1.4 * 2**30


def arguments(config: Config, folder: Path) -> GRPOConfig:
    args = GRPOConfig(
        output_dir=str(folder),
        use_cpu=config.device == "cpu",
        bf16=False,  # No autocast: the model computes in the precision of its weights, as it does when it samples.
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
        ddp_find_unused_parameters=False,
        log_level="error",
        log_level_replica="error",
        dataloader_pin_memory=False,
        save_strategy="no",
        logging_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    # Recomputing is decided pass by pass. TRL reads the first name, and transformers the second.
    args.gradient_checkpointing = args.activation_checkpointing = False
    args._n_gpu = min(args.n_gpu, 1)  # Other visible GPUs are not ours.
    return args


def _trained_tokens(rollout: Rollout, advantage: float) -> list[int]:
    """1 for each token of the reply that is trained on, and so counts in the loss's average."""
    mask = [1] * len(rollout.reply)
    mask[slice(*rollout.forced)] = [0] * len(mask[slice(*rollout.forced)])
    # Pushing down words that the model would not have chosen has no end.
    mask[: rollout.opener] = [int(advantage > 0)] * rollout.opener
    return mask


class _Alone:
    """An accelerator that keeps its figures to itself. TRL's loss gathers some by row, and our ranks' rows differ."""

    def __init__(self, accelerator: Any) -> None:
        self.accelerator = accelerator

    def __getattr__(self, name: str) -> Any:
        collective = name.startswith(("gather", "reduce"))
        return (lambda tensor, **_: tensor) if collective else getattr(self.accelerator, name)


class Trainer(GRPOTrainer):
    def __init__(self, model: Model, config: Config, folder: Path) -> None:
        super().__init__(
            model=model.network,
            processing_class=model.chat.tokenizer,
            args=(args := arguments(config, folder)),
            reward_funcs=lambda completions, **_: [None] * len(completions),
            train_dataset=Dataset.from_dict({"prompt": [""] * args.world_size}),
        )
        self.remove_callback(PrinterCallback)
        self.shares, self.batch_tokens = model.shares, config.batch_tokens
        self.beta = config.kl  # Set only now, or TRL would take a continued run's adapter for the reference.
        self.create_optimizer()
        # Token-level correction for a sampler that is not this very model. TRL ties that to its own use of vLLM.
        self.use_vllm = config.generator == "vllm" or config.ahead
        self.vllm_importance_sampling_correction, self.vllm_importance_sampling_mode = True, "token_truncate"
        self.vllm_importance_sampling_clip_min, self.vllm_importance_sampling_clip_max = None, 2.0
        # A sampler that runs ahead is one update behind by design. A redone update uses replies as they are.
        self.max_gap, self.checks_gap = config.max_gap * (10 if config.ahead else 1), True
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
        self.current_gradient_accumulation_steps, ranks = 1, self.accelerator.num_processes
        trained = sum(sum(_trained_tokens(*row)) for row in batch)
        total = torch.zeros(3, device=self.args.device)  # The loss, the sum of the gaps, and the tokens that have one.
        parts = self._own_parts(batch)
        for part in parts:
            inputs = self._inputs(model, part or batch[:1]) | {"num_items_in_batch": total.new_tensor(trained)}
            weight = 0 if not part else 1 if self.loss_type == "dapo" else ranks * len(part) / len(batch)
            waiting = nullcontext() if part is parts[-1] else self.accelerator.no_sync(model)
            with memory_explained("lower --batch-tokens"), waiting:
                self.accelerator.backward(loss := weight * self._compute_loss(model, inputs))
            mask = inputs["completion_mask"] * inputs["tool_mask"] * bool(part)
            gaps = (self.logps - inputs["sampling_per_token_logps"]).abs() * mask
            total += torch.stack([loss.detach() / ranks, gaps.sum(), mask.sum()])
        total = self.accelerator.reduce(total, "sum")
        self._check(model, loss=total[0].item(), gap=(total[1] / total[2]).item())
        return total[0]

    def _compute_loss(self, model: Any, inputs: dict[str, Tensor]) -> Tensor:
        together: Any = self.accelerator
        self.accelerator: Any = _Alone(together)
        try:
            return super()._compute_loss(model, inputs)
        finally:
            self.accelerator = together

    def _check(self, model: Any, loss: float, gap: float) -> None:
        """Note the update's figures, and stop before a bad one reaches the adapter."""
        norm = torch.nn.utils.get_total_norm([weight.grad for weight in model.parameters() if weight.grad is not None])
        if not norm.isfinite():
            raise MachineError("the gradient is not finite, so the adapter was left as it was")
        if self.checks_gap and self.use_vllm and gap > self.max_gap:
            raise MachineError(
                f"the sampler's log-probabilities differ from the trainer's by {gap:.3f} a token, more than --max-gap "
                "allows. It has stale weights or another model, or it does not apply the adapter"
            )
        logged = self._metrics["train"]
        self.figures = {
            "loss": loss,
            "gradient_norm": norm.item(),
            "gap": gap,
            "processes": self.accelerator.num_processes,
        }
        self.figures |= {name: sum(logged[name]) / len(logged[name]) for name in ("entropy", "kl") if name in logged}
        logged.clear()

    def _own_parts(self, batch: Batch) -> list[Batch]:
        """This rank's stretch of the batch, in passes. One pass may be empty: every rank must bring a gradient."""
        # A row without advantage has no gradient, but it still counts in the loss's averages.
        rows = [(rollout, advantage) for rollout, advantage in batch if advantage or self.beta] or batch[:1]
        rank, ranks = self.accelerator.process_index, self.accelerator.num_processes
        return list(self._parts(rows[len(rows) * rank // ranks : len(rows) * (rank + 1) // ranks]))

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
        sampled = [torch.tensor(rollout.logprobs, dtype=torch.float) for rollout, _ in rows]
        inputs["sampling_per_token_logps"] = pad_sequence(sampled, batch_first=True).to(self.args.device)
        # TRL's name for the mask of tokens that the model did not choose.
        inputs["tool_mask"] = padded([_trained_tokens(*row) for row in rows], "right")[0]
        self.sampled = inputs["sampling_per_token_logps"]
        self.openers = (
            torch.arange(replies.shape[1]).to(replies) < replies.new_tensor([r.opener for r, _ in rows])[:, None]
        )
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
            self._recompute_if_large(input_ids.numel())
        compute = self._shared_logps if self.shares else super()._get_per_token_logps_and_entropies
        logps, entropies, extra = compute(model, input_ids, attention_mask, logits_to_keep, **options)
        self.logps = logps.detach()
        self.sampled[self.openers] = self.logps[self.openers].float()  # They were not sampled, so need no correction.
        return logps, entropies, extra

    def _shared_logps(
        self, model: Any, input_ids: Tensor, attention_mask: Tensor, logits_to_keep: int, **_: Any
    ) -> tuple[Tensor, Tensor, None]:
        real, in_reply = attention_mask.bool(), attention_mask[:, -logits_to_keep:].bool()
        sequences = [ids[mask].tolist() for ids, mask in zip(input_ids, real, strict=True)]
        tree = prefix_attention.Tree([sequence[:-1] for sequence in sequences], input_ids.device)
        self._recompute_if_large(tree.tokens.numel())
        # Each reply token is predicted at the position before it. The head sees those positions alone, each pair once.
        before = [at for path, count in zip(tree.paths, in_reply.sum(1).tolist(), strict=True) for at in path[-count:]]
        pairs = torch.stack([input_ids.new_tensor(before), input_ids[:, -logits_to_keep:][in_reply]])
        (positions, labels), places = pairs.unique(dim=1, return_inverse=True)

        network = self.model.get_base_model()
        head, network.lm_head = network.lm_head, torch.nn.Identity()
        try:
            hidden = model(**tree.inputs(), logits_to_keep=positions).logits[0]
        finally:
            network.lm_head = head
        logps, entropies = (
            values.new_zeros(in_reply.shape).masked_scatter(in_reply, values.index_select(0, places))
            for values in kernels.chosen_logprobs(head, hidden.float() / self.temperature, labels)
        )
        return logps, entropies, None

    def _recompute_if_large(self, tokens: int) -> None:
        """Recomputing activations in the backward pass costs a third more time, so small passes keep theirs."""
        network = self.model.get_base_model()
        shape = network.config.get_text_config()
        width = 10 * shape.hidden_size + 3 * (getattr(shape, "intermediate_size", None) or 4 * shape.hidden_size)
        large = tokens * shape.num_hidden_layers * width * network.dtype.itemsize > KEPT_ACTIVATION_BYTES
        if network.supports_gradient_checkpointing:
            network._set_gradient_checkpointing(large, partial(checkpoint, use_reentrant=False))

    def _send_telemetry(self) -> None:
        """Nothing leaves the machine."""
