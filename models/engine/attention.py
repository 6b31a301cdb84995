"""Attention for requests that are packed into one sequence and share one copy of their prefix.

Each query attends to the prefix and to its own request separately. Weighting the two results by their
log-sum-exps (LSE) gives what one softmax over both would have given.

Queries, keys and values have the shape (tokens, heads, head size) throughout.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

NAME = "skysieve"

OutputAndLse = tuple[Tensor, Tensor]
"""The attention output, and the log-sum-exp of its scores with the shape (tokens, heads)."""


@dataclass(frozen=True)
class Sequences:
    """Where each sequence's queries and keys are, in the terms of variable-length flash attention."""

    cu_seqlens_q: Tensor
    cu_seqlens_k: Tensor
    max_seqlen_q: int
    max_seqlen_k: int
    causal: bool = False
    seqused_k: Tensor | None = None
    """The number of keys in each sequence. If given, `cu_seqlens_k` only says where they start."""


@dataclass(frozen=True)
class AttentionMetadata:
    """Describes one forward pass. `prefix` and `cache` have the shape (layers, 2, tokens, heads, size)."""

    kernel: Callable[[Tensor, Tensor, Tensor, float, Sequences], OutputAndLse]
    sequences: Sequences
    prefix: Tensor | None
    cache: Tensor
    slots: Tensor | None
    """Where in the cache each token's key and value go. A verdict stores none."""


def flash_varlen(query: Tensor, key: Tensor, value: Tensor, scale: float, seqs: Sequences) -> OutputAndLse:
    """Attend within every sequence in one kernel call, which needs a GPU and half precision."""
    bounds = seqs.cu_seqlens_q, seqs.cu_seqlens_k, seqs.max_seqlen_q, seqs.max_seqlen_k
    output, lse, *_ = torch.ops.aten._flash_attention_forward(
        query, key, value, *bounds, 0.0, seqs.causal, False, scale=scale, seqused_k=seqs.seqused_k
    )
    return output, lse.T


def looped_varlen(query: Tensor, key: Tensor, value: Tensor, scale: float, seqs: Sequences) -> OutputAndLse:
    """Compute the same as `flash_varlen` on any device, one sequence at a time."""
    starts = seqs.cu_seqlens_k[:-1].tolist()
    lengths = (seqs.cu_seqlens_k.diff() if seqs.seqused_k is None else seqs.seqused_k).tolist()
    results = []
    for (first, last), start, length in zip(
        pairwise(seqs.cu_seqlens_q.tolist()), starts, lengths, strict=True
    ):
        own = slice(start, start + length)
        results.append(attend(query[first:last], key[own], value[own], scale, causal=seqs.causal))
    outputs, lses = zip(*results, strict=True)
    return torch.cat(outputs), torch.cat(lses)


def attend(query: Tensor, key: Tensor, value: Tensor, scale: float, *, causal: bool) -> OutputAndLse:
    """Call the kernels behind `scaled_dot_product_attention`, which does not return the LSE itself."""
    if (group_size := query.shape[1] // key.shape[1]) > 1:
        key, value = key.repeat_interleave(group_size, 1), value.repeat_interleave(group_size, 1)
    query, key, value = (tensor.transpose(0, 1)[None] for tensor in (query, key, value))
    if query.is_cpu:
        kernel = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
        output, lse = kernel(query, key, value, 0.0, causal, scale=scale)
    elif query.dtype == torch.bfloat16:
        kernel = torch.ops.aten._scaled_dot_product_flash_attention
        output, lse, *_ = kernel(query, key, value, 0.0, causal, scale=scale)
    else:  # Flash attention on a GPU does not take fp32.
        scores = query @ key.mT * scale
        if causal:
            scores.masked_fill_(torch.ones_like(scores[0, 0], dtype=torch.bool).triu(1), -torch.inf)
        output, lse = scores.softmax(-1) @ value, scores.logsumexp(-1)
    return output[0].transpose(0, 1), lse[0].T


def _packed_attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    scaling: float,
    metadata: AttentionMetadata | None = None,
    **others: Any,
) -> tuple[Tensor, None]:
    """The model's `forward` passes `metadata` down. Without it, this is the stock attention."""
    if metadata is None:
        return sdpa_attention_forward(module, query, key, value, attention_mask, scaling=scaling, **others)
    query, key, value = (tensor[0].transpose(0, 1) for tensor in (query, key, value))
    cached_keys, cached_values = metadata.cache[module.layer_idx]
    if metadata.slots is not None:
        cached_keys[metadata.slots], cached_values[metadata.slots] = key, value

    # Query heads that share a key head become consecutive queries, so that stored keys are read only once.
    grouped = query.unflatten(1, (key.shape[1], -1)).transpose(1, 2).flatten(0, 1)

    def ungroup(results: OutputAndLse) -> list[Tensor]:
        return [each.unflatten(0, (len(query), -1)).transpose(1, 2).flatten(1, 2) for each in results]

    if metadata.sequences.causal:  # A prefill.
        output, lse = metadata.kernel(query, key, value, scaling, metadata.sequences)
    else:  # A decode step.
        output, lse = ungroup(
            metadata.kernel(grouped, cached_keys, cached_values, scaling, metadata.sequences)
        )
    if metadata.prefix is not None:
        prefix_keys, prefix_values = metadata.prefix[module.layer_idx]
        prefix_output, prefix_lse = ungroup(
            attend(grouped, prefix_keys, prefix_values, scaling, causal=False)
        )
        output = output.lerp(prefix_output, torch.sigmoid(prefix_lse - lse)[..., None].to(output.dtype))
    return output[None], None


AttentionInterface.register(NAME, _packed_attention)
AttentionMaskInterface.register(NAME, sdpa_mask)
