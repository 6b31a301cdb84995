"""Packs a batch of text as a prefix tree: the policy is run once, and a post once for all its questions.

The engine's attention cannot be used here, because its kernels give no gradient for the log-sum-exp.
"""

from collections.abc import Iterable, Sequence
from itertools import takewhile
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from models.engine.packed import FAMILIES

NAME = "skysieve-tree"

Tokens = Sequence[int]


def install(model: Any) -> bool:
    """Give the model tree attention if its family supports that, and say whether it does."""
    if supported := model.config.model_type in FAMILIES:
        model.get_decoder().set_attn_implementation(NAME)
    return supported


def common_prefix(sequences: Iterable[Tokens]) -> list[int]:
    return [
        column[0] for column in takewhile(lambda each: len(set(each)) == 1, zip(*sequences, strict=False))
    ]


def pack(groups: Sequence[Sequence[Tokens]]) -> tuple[dict[str, Any], list[list[int]]]:
    """A model's inputs, and where each sequence's tokens lie in them.

    The trunk is the prefix of all sequences. Each group is a branch, which attends to the trunk and itself.
    """
    trunk = common_prefix(tokens[:-1] for group in groups for tokens in group)
    ids, positions = list(trunk), list(range(len(trunk)))
    masks, locations = [torch.ones(len(trunk), len(trunk), dtype=torch.bool).tril()], []
    for group in groups:
        nodes: dict[tuple[int, int], int] = {}  # From a token's parent and itself to its place in the branch.
        start, paths = len(ids), []
        for tokens in group:
            path: list[int] = []
            for position, token in enumerate(tokens[len(trunk) :], len(trunk)):
                if (node := (path[-1] if path else -1, token)) not in nodes:
                    nodes[node] = len(nodes)
                    ids.append(token)
                    positions.append(position)
                path.append(nodes[node])
            paths.append(torch.tensor(path))
            locations.append([*range(len(trunk)), *(start + place for place in path)])
        own = torch.zeros(len(nodes), len(nodes), dtype=torch.bool)
        for places in paths:
            own[places[:, None], places] = True
        masks.append(torch.cat([own.new_ones(len(own), len(trunk)), own.tril()], 1))
    inputs = {
        "input_ids": torch.tensor([ids]),
        "position_ids": torch.tensor([positions]),
        # A mask of four dimensions counts as ready-made, which keeps the model from building one.
        "attention_mask": torch.empty(1, 1, 0, 0, dtype=torch.bool),
        "branches": masks,
    }
    return inputs, locations


def _attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    scaling: float,
    branches: Sequence[Tensor] = (),
    **others: Any,
) -> tuple[Tensor, None]:
    """`branches` comes down from the model's `forward`. Without it this is the stock attention."""
    if not branches:
        return sdpa_attention_forward(module, query, key, value, attention_mask, scaling=scaling, **others)
    sizes = [len(mask) for mask in branches]
    trunk, *pairs = torch.stack([key, value]).split(sizes, 3)
    seen = [trunk, *(torch.cat([trunk, pair], 3) for pair in pairs)]
    results = [
        torch.nn.functional.scaled_dot_product_attention(
            own, keys, values, mask, scale=scaling, enable_gqa=True
        )
        for own, (keys, values), mask in zip(query.split(sizes, 2), seen, branches, strict=True)
    ]
    return torch.cat(results, 2).transpose(1, 2), None


AttentionInterface.register(NAME, _attention)
AttentionMaskInterface.register(NAME, sdpa_mask)
