"""GRPO updates from finished groups. This is the only module that touches TRL, and it overrides private methods."""

import math
import os
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import torch
from accelerate.utils import broadcast
from datasets import Dataset
from msgspec.structs import replace
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.checkpoint import checkpoint
from trl import GRPOConfig, GRPOTrainer

from upslope.buffers.records import Rollout
from upslope.envs import progress
from upslope.envs.errors import MachineError
from upslope.rl.training import architectures, kernels, prefix_attention
from upslope.rl.training.model import Model, memory_explained, release_memory
from upslope.rl.types import Experience

# Gradients would underflow in float16, so its loss is scaled up. If they overflow, the next scale is tried.
LOSS_SCALES = (2.0**14, 2.0**7, 1.0)
KEPT_ACTIVATION_BYTES = 1.4 * 2**30


class TrainerSettings(NamedTuple):
    device: str
    seed: int
    temperature: float
    reply_tokens: int
    loss: str
    learning_rate: float
    adam_beta2: float
    weight_decay: float
    kl: float
    batch_tokens: int
    generator: str
    ahead: bool
    max_gap: float


def arguments(settings: TrainerSettings, folder: Path) -> GRPOConfig:
    os.environ["ACCELERATE_MIXED_PRECISION"] = "no"  # The user's accelerate config would override --dtype.
    args = GRPOConfig(
        output_dir=str(folder),
        use_cpu=settings.device == "cpu",
        bf16=False,  # No autocast: the model computes in the precision of its weights, as it does when it samples.
        disable_dropout=True,  # The policy that is trained must be the one that was sampled.
        seed=settings.seed,
        temperature=settings.temperature,
        max_completion_length=settings.reply_tokens,
        loss_type=settings.loss,
        router_aux_loss_coef=0.0,  # A mixture's router is not trained.
        optim="adamw_torch_fused",
        learning_rate=settings.learning_rate,
        lr_scheduler_type="constant",
        adam_beta2=settings.adam_beta2,
        weight_decay=settings.weight_decay,
        # TRL's own training loop never runs. These two only describe the placeholder data that it insists on.
        per_device_train_batch_size=2,
        num_generations=2,
        log_level="error",
        log_level_replica="error",
        dataloader_pin_memory=False,
        save_strategy="no",
        logging_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    # We decide for each pass whether to recompute activations. TRL and transformers have different names for that.
    args.gradient_checkpointing = args.activation_checkpointing = False
    args._n_gpu = min(args.n_gpu, 1)  # Other visible GPUs are not ours.
    return args


def _trained_tokens(rollout: Rollout, advantage: float) -> list[int]:
    """1 for each token of the reply that is trained on, and so counts in the loss's average."""
    mask = [1] * len(rollout.reply)
    mask[slice(*rollout.forced)] = [0] * len(mask[slice(*rollout.forced)])
    # A forced prefix is only ever reinforced. The model did not choose it, so pushing it down would never stop.
    mask[: rollout.forced_prefix] = [int(advantage > 0)] * rollout.forced_prefix
    return mask


class _WithoutCollectives:
    """An accelerator that gathers nothing. TRL's loss gathers figures by row, but our ranks have different rows."""

    def __init__(self, accelerator: Any) -> None:
        self.accelerator = accelerator

    def __getattr__(self, name: str) -> Any:
        collective = name.startswith(("gather", "reduce"))
        return (lambda tensor, **_: tensor) if collective else getattr(self.accelerator, name)


class Trainer(GRPOTrainer):
    def __init__(self, model: Model, settings: TrainerSettings, folder: Path) -> None:
        super().__init__(
            model=model.network,
            processing_class=model.chat.tokenizer,
            args=(args := arguments(settings, folder)),
            reward_funcs=lambda completions, **_: [None] * len(completions),
            train_dataset=Dataset.from_dict({"prompt": [""] * args.world_size}),
        )
        self.shares, self.batch_tokens = model.shares, settings.batch_tokens
        # If it were set earlier, TRL would use a continued run's adapter as the reference model.
        self.beta = settings.kl
        self.create_optimizer()
        # Turn on importance weights for each token, if the sampler is not this very model. TRL calls that `use_vllm`.
        self.use_vllm = settings.generator == "vllm" or settings.ahead
        self.vllm_importance_sampling_correction, self.vllm_importance_sampling_mode = True, "token_truncate"
        self.vllm_importance_sampling_clip_min, self.vllm_importance_sampling_clip_max = None, 2.0
        # A sampler that runs ahead is one update behind by design, so it may differ by more.
        self.max_logprob_mismatch = settings.max_gap * (10 if settings.ahead else 1)
        self.adapter = [weight for weight in self.model.parameters() if weight.requires_grad]
        if self.accelerator.num_processes > 1:
            broadcast([weight.data for weight in self.adapter])

    def update(self, batch: Experience, checks_mismatch: bool = True) -> dict[str, float]:
        """One optimiser step. Every rank must call it with the same batch. Returns the update's figures."""
        loss, mismatch = self.accumulate(batch)
        norm = torch.nn.utils.clip_grad_norm_(self.adapter, self.args.max_grad_norm)
        if not norm.isfinite():
            raise MachineError("the gradient is not finite, so the adapter was left as it was")
        if checks_mismatch and self.use_vllm and mismatch > self.max_logprob_mismatch:
            raise MachineError(
                f"the sampler's log-probabilities differ from the trainer's by {mismatch:.3f} a token, more than "
                "--max-gap allows. It has stale weights or another model, or it does not apply the adapter"
            )
        self.optimizer.step()
        self.optimizer.zero_grad()
        logged = self._metrics["train"]
        figures = {"loss": loss, "gradient_norm": norm.item(), "gap": mismatch, "processes": self.args.world_size}
        figures |= {name: fmean(logged[name]) for name in ("entropy", "kl") if name in logged}
        logged.clear()
        return figures

    def imitate(self, replies: Sequence[Rollout]) -> float:
        """One step of supervised training, which returns the cross-entropy.

        With an advantage of 1, the policy gradient is the gradient of the log-likelihood. And the mismatch from
        log-probabilities of 0 is the cross-entropy.
        """
        return self.update([(replace(reply, logprobs=[0.0] * len(reply.reply)), 1.0) for reply in replies])["gap"]

    def accumulate(self, batch: Experience) -> tuple[float, float]:
        """Give the adapter the batch's gradient, a few rows at a time.

        Returns the loss, and the mean mismatch between the sampler's log-probabilities and ours.
        """
        self.model.train()
        self.current_gradient_accumulation_steps, ranks = 1, self.accelerator.num_processes
        for scale in LOSS_SCALES if self.model.dtype == torch.float16 else (1.0,):
            self.optimizer.zero_grad()
            with memory_explained("lower --context, or use --quantization nf4"):
                while (totals := self._backward(batch, scale)) is None:
                    self.optimizer.zero_grad()
                    release_memory()
            gradients = [weight.grad.div_(scale) for weight in self.adapter if weight.grad is not None and scale != 1]
            if all(gradient.isfinite().all() for gradient in gradients):
                break
        if ranks > 1:
            self._average_gradients()
        totals = self.accelerator.reduce(totals, "sum")
        return totals[0].item(), (totals[1] / totals[2]).item()

    def _backward(self, batch: Experience, scale: float) -> Tensor | None:
        """The loss, the summed mismatch and the tokens in that sum. None says to start again, with smaller passes."""
        ranks, trained_tokens = self.accelerator.num_processes, sum(sum(_trained_tokens(*row)) for row in batch)
        totals = torch.zeros(3, device=self.args.device)
        for rows in progress.each_of("update", list(self._micro_batches(self._own_rows(batch)))):
            # TRL's `dapo` loss is already divided by the whole batch's tokens. The others average over their own rows.
            weight = 1 if self.loss_type == "dapo" else ranks * len(rows) / len(batch)
            try:
                inputs = self._inputs(rows) | {"num_items_in_batch": totals.new_tensor(trained_tokens)}
                (scale * (loss := weight * self._compute_loss(self.model, inputs))).backward()
            except torch.OutOfMemoryError:
                if len(rows) == 1:
                    raise
                self.batch_tokens = min(self.batch_tokens, self._size(rows)) // 2
                return None
            mask = inputs["completion_mask"] * inputs["tool_mask"]
            mismatch = (self.logps - inputs["sampling_per_token_logps"]).abs() * mask
            totals += torch.stack([loss.detach() / ranks, mismatch.sum(), mask.sum()])
        return totals

    def _average_gradients(self) -> None:
        """An adapter is small, so the ranks exchange its whole gradient at once. A rank without rows brings zeros."""
        gradients = [torch.zeros_like(weight) if weight.grad is None else weight.grad for weight in self.adapter]
        mean = self.accelerator.reduce(torch.nn.utils.parameters_to_vector(gradients), "mean")
        for weight, part in zip(self.adapter, mean.split([weight.numel() for weight in self.adapter]), strict=True):
            weight.grad = part.view_as(weight)

    def _compute_loss(self, model: Any, inputs: dict[str, Tensor]) -> Tensor:
        accelerator: Any = self.accelerator
        self.accelerator: Any = _WithoutCollectives(accelerator)
        try:
            return super()._compute_loss(model, inputs)
        finally:
            self.accelerator = accelerator

    def _own_rows(self, batch: Experience) -> Experience:
        """This rank's stretch of the batch. The first rank always gets a row, because it reports the figures."""
        # A row without advantage has no gradient, so it is skipped. It still counts in the loss's averages.
        rows = [(rollout, advantage) for rollout, advantage in batch if advantage or self.beta] or batch[:1]
        rank, ranks = self.accelerator.process_index, self.accelerator.num_processes
        return rows[math.ceil(len(rows) * rank / ranks) : math.ceil(len(rows) * (rank + 1) / ranks)]

    def _micro_batches(self, rows: Experience) -> Iterator[Experience]:
        part: list[tuple[Rollout, float]] = []
        for row in rows:
            # Without a shared prefix a part holds one prompt, since padding on the left would shift learnt positions.
            is_apart = bool(part) and not self.shares and part[-1][0].prompt != row[0].prompt
            if part and (is_apart or self._size([*part, row]) > self.batch_tokens):
                yield part
                part = []
            part.append(row)
        if part:
            yield part

    def _size(self, rows: Experience) -> int:
        """The tokens that a pass holds. The stock path pads every row to the longest."""
        if not self.shares:
            return len(rows) * max(len(rollout.prompt) + len(rollout.reply) for rollout, _ in rows)
        prompts = sum(len(prompt) for prompt, _ in groupby(rollout.prompt for rollout, _ in rows))
        return prompts + sum(len(rollout.reply) for rollout, _ in rows)

    def _inputs(self, rows: Experience) -> dict[str, Tensor]:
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
        # `tool_mask` is TRL's name for the mask that leaves out tokens which the model did not choose.
        inputs["tool_mask"] = padded([_trained_tokens(*row) for row in rows], "right")[0]
        self.sampled = inputs["sampling_per_token_logps"]
        self.in_prefix = (
            torch.arange(replies.shape[1]).to(replies) < replies.new_tensor([r.forced_prefix for r, _ in rows])[:, None]
        )
        if self.beta:
            ids, mask = torch.cat([prompts, replies], 1), torch.cat([prompt_mask, reply_mask], 1)
            with torch.no_grad(), self.model.disable_adapter():
                inputs["ref_per_token_logps"] = self._get_per_token_logps_and_entropies(
                    self.model, ids, mask, replies.shape[1]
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
        self.sampled[self.in_prefix] = self.logps[
            self.in_prefix
        ].float()  # A forced prefix was not sampled, so it needs no importance weight.
        return logps, entropies, extra

    def _shared_logps(
        self, model: Any, input_ids: Tensor, attention_mask: Tensor, logits_to_keep: int, **_: Any
    ) -> tuple[Tensor, Tensor, None]:
        real, in_reply = attention_mask.bool(), attention_mask[:, -logits_to_keep:].bool()
        sequences = [ids[mask].tolist() for ids, mask in zip(input_ids, real, strict=True)]
        tree = prefix_attention.Tree([sequence[:-1] for sequence in sequences], input_ids.device)
        self._recompute_if_large(tree.tokens.numel())
        # Each reply token is predicted from the position before it. The head is run only there, and only once for
        # tokens that replies share.
        before = [at for path, count in zip(tree.paths, in_reply.sum(1).tolist(), strict=True) for at in path[-count:]]
        pairs = torch.stack([input_ids.new_tensor(before), input_ids[:, -logits_to_keep:][in_reply]])
        (positions, labels), places = pairs.unique(dim=1, return_inverse=True)

        network = self.model.get_base_model()
        cap = getattr(network.config.get_text_config(), "final_logit_softcapping", None)
        head, network.lm_head, entering = network.lm_head, torch.nn.Identity(), list[Tensor]()
        network.lm_head.register_forward_pre_hook(lambda _, inputs: entering.append(inputs[0]))
        try:
            hidden = model(**tree.inputs(), logits_to_keep=positions).logits[0]
        finally:
            network.lm_head = head
        hidden = entering[0][0] if cap else hidden  # The model has applied its cap to what it took for logits.
        logps, entropies = (
            values.new_zeros(in_reply.shape).masked_scatter(in_reply, values.index_select(0, places))
            for values in kernels.chosen_logprobs(
                head, hidden.float() / self.temperature, labels, cap and cap / self.temperature
            )
        )
        return logps, entropies, None

    def _recompute_if_large(self, tokens: int) -> None:
        """Recomputing activations in the backward pass costs a third more time, so small passes keep theirs."""
        network = self.model.get_base_model()
        shape = network.config.get_text_config()
        width = 10 * shape.hidden_size + 3 * architectures.inner_width(shape.per_layer_config[0])
        large = tokens * shape.num_hidden_layers * width * network.dtype.itemsize > KEPT_ACTIVATION_BYTES
        if network.supports_gradient_checkpointing:
            network._set_gradient_checkpointing(large, partial(checkpoint, use_reentrant=False))

    def _send_telemetry(self) -> None:
        """Override TRL's telemetry, so that nothing leaves the machine."""
