"""Computing each shared prefix once.

Sequences are packed into one row as a prefix tree, depth first. A token attends to its ancestors alone, which is what
it would see in a sequence of its own, and gradients from all branches flow back through the prefix. The same
attention function serves sampling, where each new token also attends to its own reply so far.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import pad, scaled_dot_product_attention
from transformers import AttentionInterface

from upslope.rl.training.kernels import is_emulated

ATTENTION = "upslope_shared"
BLOCK_TOKENS = 256  # Short branches share one masked call up to this size. Long ones get a fused causal call each.
GROWTH_TOKENS = 32
# Prompts share a cluster up to this size. A CPU pays for each masked key, and a GPU pays more for each call.
CLUSTER_TOKENS = {"cpu": 512, "cuda": 8192}
WINDOW_BLOCK_TOKENS = 1024  # A sliding window always needs a mask, so there long branches are cut up.
# Decoders whose layers mix positions through causal attention, with or without a sliding window, and nothing else.
PLAIN_DECODERS = {
    "llama",
    "mistral",
    "ministral3",
    "qwen2",
    "qwen3",
    "qwen3_moe",
    "smollm3",
    "olmo2",
    "granite",
    "phi3",
}
PLAIN_DECODERS |= {"gemma", "gemma3_text", "gemma4_text"}


def is_exact_for(config: Any) -> bool:
    text = config.get_text_config()
    # These two kinds of rotary embedding rescale positions by the longest sequence in the batch.
    rescales = re.search("dynamic|longrope", str(getattr(text, "rope_parameters", "")))
    looks_ahead = getattr(text, "use_bidirectional_attention", None) in (True, "all")
    return text.model_type in PLAIN_DECODERS and not rescales and not looks_ahead


class Block(NamedTuple):
    size: int
    keys: Tensor  # The packed positions that some query of the block sees.
    mask: Tensor | None  # None for a single branch, which is plainly causal.


class Tree:
    def __init__(self, sequences: Sequence[list[int]], device: torch.device) -> None:
        tokens: list[int] = []
        depths: list[int] = []
        branches: list[int] = []
        self.paths: list[list[int]] = [[] for _ in sequences]  # Where each token of each sequence is packed.
        for members, start, stop in _branches(sequences):
            for member in members:
                self.paths[member] += range(len(tokens), len(tokens) + stop - start)
            tokens += sequences[members[0]][start:stop]
            depths += range(start, stop)
            branches.append(stop - start)
        self.tokens, self.positions = torch.tensor([tokens], device=device), torch.tensor([depths], device=device)
        self.ends = torch.tensor(_subtree_ends(depths), device=device)
        self.bundles, self.longest = list(_bundles(branches)), max(map(len, sequences))
        self.blocks: dict[int | None, list[Block]] = {None: [self._block(start, stop) for start, stop in self.bundles]}

    def sees(self, queries: Tensor, keys: Tensor) -> Tensor:
        """Depth first, a token's descendants are exactly those between it and the end of its subtree."""
        return (keys <= queries[:, None]) & (queries[:, None] < self.ends[keys])

    def inputs(self) -> dict[str, Any]:
        return {"input_ids": self.tokens, "position_ids": self.positions, "prefixes": self, "use_cache": False}

    def attend(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None = None
    ) -> Tensor:
        if is_emulated(query):
            return self.attend(layer, query.float(), key.float(), value.float(), scale, window).to(query.dtype)
        outputs, blocks = [], self._blocks_within(window if window and window < self.longest else None)
        for block, queries in zip(blocks, query.split([block.size for block in blocks], 2), strict=True):
            keys, values = key.index_select(2, block.keys), value.index_select(2, block.keys)
            if query.is_cuda and (block.mask is not None or query.dtype == torch.float32):
                # Of CUDA's fused kernels only flash attention shares keys between heads, and it takes neither.
                keys, values = (x.repeat_interleave(query.shape[1] // key.shape[1], 1) for x in (keys, values))
            outputs.append(_attend_block(queries, keys, values, block.mask, scale).transpose(1, 2))
        return torch.cat(outputs, 1)

    def _blocks_within(self, window: int | None) -> list[Block]:
        if window and window not in self.blocks:
            self.blocks[window], depths = [], self.positions[0]
            for start, stop in self.bundles:
                for queries in torch.arange(start, stop, device=depths.device).split(WINDOW_BLOCK_TOKENS):
                    keys = (
                        (self.ends[:stop] > queries[0]) & (depths[:stop] > depths[queries].min() - window)
                    ).nonzero()[:, 0]
                    keys = keys[keys <= queries[-1]]
                    mask = self.sees(queries, keys) & (depths[keys] > depths[queries, None] - window)
                    self.blocks[window].append(Block(len(queries), keys, mask))
        return self.blocks[window]

    def _block(self, start: int, stop: int) -> Block:
        keys = (self.ends[:stop] > start).nonzero()[:, 0]
        if self.ends[keys].min() >= stop:
            return Block(stop - start, keys, None)
        return Block(stop - start, keys, self.sees(torch.arange(start, stop, device=keys.device), keys))


class Cache:
    """Keys and values while sampling. Rows with similar prompts form a cluster, which attends to those alone."""

    def __init__(self, prompts: Tree) -> None:
        self.prompts, device = prompts, prompts.ends.device
        self.last = torch.tensor([path[-1] for path in prompts.paths], device=device)
        self.clusters = [Cluster(prompts, paths) for paths in _clusters(prompts.paths, CLUSTER_TOKENS[device.type])]
        self.prompt_tokens = sum(len(cluster.keys) for cluster in self.clusters)

    def keep(self, rows: Sequence[int]) -> None:
        start = 0
        for cluster in self.clusters:
            size = cluster.size
            cluster.keep([row - start for row in rows if start <= row < start + size])
            start += size
        self.clusters = [cluster for cluster in self.clusters if cluster.size]

    def attend(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None = None
    ) -> Tensor:
        if layer not in self.clusters[0].shared:  # The first pass is over the prompts.
            for cluster in self.clusters:
                cluster.shared[layer] = key[0].index_select(1, cluster.keys), value[0].index_select(1, cluster.keys)
            return self.prompts.attend(layer, query, key, value, scale, window)
        sizes = [cluster.size for cluster in self.clusters]
        parts = zip(self.clusters, query.split(sizes), torch.stack([key, value]).split(sizes, 1), strict=True)
        return torch.cat([cluster.attend(layer, queries, new, scale, window) for cluster, queries, new in parts])


class Cluster:
    """The keys and values of some rows: their prompts' once for all of them, and each row's own."""

    def __init__(self, prompts: Tree, paths: Sequence[list[int]]) -> None:
        self.keys = prompts.ends.new_tensor(sorted(set().union(*paths)))
        last, depths = self.keys.new_tensor([path[-1] for path in paths]), prompts.positions[0]
        self.hidden = ~prompts.sees(last, self.keys)
        self.depths, self.last_depths = depths[self.keys], depths[last]
        self.shared: dict[int, tuple[Tensor, Tensor]] = {}
        self.own: dict[int, tuple[Tensor, int]] = {}  # Keys and values, with room to grow, and how many there are.

    @property
    def size(self) -> int:
        return len(self.hidden)

    def keep(self, rows: list[int]) -> None:
        if len(rows) < self.size:
            kept = self.keys.new_tensor(rows)
            self.hidden, self.last_depths = self.hidden[kept], self.last_depths[kept]
            for layer, (stored, length) in self.own.items():
                self.own[layer] = stored[:, kept], length

    def attend(self, layer: int, query: Tensor, new: Tensor, scale: float, window: int | None) -> Tensor:
        (key, value), hidden = self._extended(layer, new), self.hidden
        if window:
            hidden = hidden | (self.depths <= self.last_depths[:, None] + key.shape[2] - window)
            key, value = key[:, :, -window:], value[:, :, -window:]
        prompt_keys, prompt_values, dtype = *self.shared[layer], query.dtype
        if is_emulated(query):
            query, key, value, prompt_keys, prompt_values = (
                x.float() for x in (query, key, value, *self.shared[layer])
            )
        # r rows, h key heads, g query heads for each, p prompt tokens, d features
        query_rhgd = query.reshape(len(query), key.shape[1], -1, query.shape[-1]) * scale
        to_prompt = torch.einsum("rhgd,hpd->rhgp", query_rhgd, prompt_keys)
        scores = torch.cat([to_prompt.masked_fill_(hidden[:, None, None], -torch.inf), query_rhgd @ key.mT], -1)
        on_prompt, on_own = scores.softmax(-1).split([prompt_keys.shape[1], key.shape[2]], -1)
        output_rhgd = torch.einsum("rhgp,hpd->rhgd", on_prompt, prompt_values) + on_own @ value
        return output_rhgd.reshape(len(query), 1, -1, query.shape[-1]).to(dtype)

    def _extended(self, layer: int, new: Tensor) -> Tensor:
        stored, length = self.own.get(layer, (new[:, :, :, :0], 0))
        if length == stored.shape[3]:
            stored = pad(stored, (0, 0, 0, GROWTH_TOKENS))
        stored[:, :, :, length : length + 1] = new
        self.own[layer] = stored, length + 1
        return stored[:, :, :, : length + 1]


def _attend_block(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scale: float) -> Tensor:
    attention = partial(scaled_dot_product_attention, scale=scale, enable_gqa=key.shape[1] < query.shape[1])
    size, prefix = query.shape[2], key.shape[2] - query.shape[2]
    if mask is None and query.is_cpu and size >= prefix:
        # A CPU would build a mask for the offset. Blank queries for the prefix make the problem square, and need none.
        return attention(pad(query, (0, 0, prefix, 0)), key, value, is_causal=True)[:, :, prefix:]
    return attention(query, key, value, causal_lower_right(size, size + prefix) if mask is None else mask)


def _attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: None,
    *,
    scaling: float,
    prefixes: Tree | Cache,
    sliding_window: int | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    query, key = query.to(value.dtype), key.to(value.dtype)
    return prefixes.attend(module.layer_idx, query, key, value, scaling, sliding_window), None


AttentionInterface.register(ATTENTION, _attention)


def _branches(sequences: Sequence[list[int]]) -> Iterator[tuple[list[int], int, int]]:
    """The tree's unbranched stretches, depth first: the sequences that run through each, and its span in them."""
    stack = [(sorted(range(len(sequences)), key=lambda member: sequences[member]), 0)]
    while stack:
        members, start = stack.pop()
        first, last, stop = sequences[members[0]], sequences[members[-1]], start
        while stop < len(first) and first[stop] == last[stop]:  # Sorted, so what these two share, all share.
            stop += 1
        if stop > start:
            yield members, start, stop
        forks = defaultdict(list)
        for member in members:
            if len(sequences[member]) > stop:
                forks[sequences[member][stop]].append(member)
        stack += [(fork, stop) for fork in forks.values()]


def _subtree_ends(depths: list[int]) -> list[int]:
    ends, path = [len(depths)] * len(depths), list[int]()
    for index, depth in enumerate(depths):
        while len(path) > depth:
            ends[path.pop()] = index
        path.append(index)
    return ends


def _clusters(paths: Sequence[list[int]], tokens: int) -> Iterator[Sequence[list[int]]]:
    """Stretches of rows. Prompts that are mostly the same stay together, so that few keys are held twice."""
    start, held = 0, set[int]()
    for index, path in enumerate(paths):
        if len(held) >= tokens and 2 * len(held.intersection(path)) < len(path):
            yield paths[start:index]
            start, held = index, set()
        held.update(path)
    yield paths[start:]


def _bundles(branches: list[int]) -> Iterator[tuple[int, int]]:
    start = stop = 0
    for size in branches:
        if stop > start and stop + size - start > BLOCK_TOKENS:
            yield start, stop
            start = stop
        stop += size
    yield start, stop
