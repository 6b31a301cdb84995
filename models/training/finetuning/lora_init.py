"""A head start for LoRA: some of its inputs begin as linear probes for the labels, not at random.

An answer stands far from the post, and an untrained model carries little from one to the other, so a short
run never leaves chance. The post's own tokens already tell the labels apart. With probes on those in the
attention's keys and values, training has only to learn where to write what they find.
"""

from collections.abc import Collection, Sequence
from itertools import takewhile
from typing import Any

import torch
from accelerate.utils import send_to_device
from torch import Tensor

from models.training.finetuning import tree

BATCH = 128
WHOLE = 8  # Posts that are read with their questions.
# Penalties on a probe's output at a post's single tokens, at the policy's and the questions' tokens, and on
# each weight. Most attention goes to the second kind, so any output there drowns the post's.
IN_POSTS, AROUND_POSTS, BY_WEIGHT = 0.02, 2, 0.05
GAIN = 100  # A probe's output against a random row's. Its share of each update grows with it.


class _Inputs:
    """What one layer's attention reads."""

    def __init__(self) -> None:
        self.means: list[Tensor] = []  # Over each post.
        self.around: list[Tensor] = []
        self.last = self._squares = torch.zeros(())
        self._tokens = 0

    def hear(self, _: Any, inputs: tuple[Tensor]) -> None:
        self.last = inputs[0][0].float().cpu()

    def add(self, post: Tensor) -> None:
        self.means.append(post.mean(0))
        self._squares, self._tokens = self._squares + post.T @ post, self._tokens + len(post)

    @property
    def in_posts(self) -> Tensor:
        return self._squares.double() / self._tokens

    def probes(self, truth: Tensor) -> Tensor:
        """Ridge regression, a row for each column of `truth`."""
        means, around = torch.stack(self.means).double(), torch.cat(self.around).double()
        penalty = IN_POSTS * self.in_posts + AROUND_POSTS * around.T @ around / len(around)
        moment = means.T @ means / len(means) + penalty + BY_WEIGHT * means.var(0).diag()
        probes: Tensor = torch.linalg.pinv(moment, hermitian=True) @ means.T @ (truth - truth.mean(0))
        return probes.T

    def size(self, rows: Tensor) -> Tensor:
        """The root mean square of each row's output over the posts' tokens."""
        return ((rows @ self.in_posts) * rows).sum(1).sqrt()


@torch.no_grad()
def prime(decoder: Any, posts: Sequence[Sequence[tree.Tokens]], labels: Sequence[Collection[str]]) -> None:
    """Each post is given as the prompts of its questions. The model's output stays, since LoRA's B is 0."""
    layers = [layer.self_attn for layer in decoder.layers if hasattr(layer.self_attn.v_proj, "lora_A")]
    names = sorted({name for own in labels for name in own})
    truth = torch.tensor([[bool(own), *(name in own for name in names)] for own in labels]).double()
    for layer, inputs in zip(layers, _read(decoder, layers, posts), strict=True):
        probes = inputs.probes(truth)
        for projection in (layer.k_proj, layer.v_proj):
            rows = projection.lora_A["default"].weight
            wanted = GAIN * inputs.size(rows.double().cpu()).mean()
            scaled = probes * (wanted / inputs.size(probes).clamp(min=1e-12))[:, None]
            rows[: len(scaled)] = scaled[: len(rows)].to(rows)


def _read(decoder: Any, layers: Sequence[Any], posts: Sequence[Sequence[tree.Tokens]]) -> list[_Inputs]:
    found = [_Inputs() for _ in layers]
    hooks = [
        layer.v_proj.register_forward_pre_hook(inputs.hear)
        for layer, inputs in zip(layers, found, strict=True)
    ]
    endings = zip(*(reversed(first) for first, *_ in posts), strict=False)
    question = len(list(takewhile(lambda column: len(set(column)) == 1, endings)))
    bare = [first[: len(first) - question] or first for first, *_ in posts]
    for start in range(0, len(posts), BATCH):
        batch = range(len(posts))[start : start + BATCH]
        packed, _ = tree.pack([[bare[at], *(posts[at] if at < WHOLE else ())] for at in batch])
        decoder(**send_to_device(packed, decoder.device), use_cache=False)
        for inputs in found:
            policy, *branches = inputs.last.split([len(mask) for mask in packed["branches"]])
            inputs.around += [policy] * WHOLE * (not start)
            for at, branch in zip(batch, branches, strict=True):
                length = len(bare[at]) - len(policy)
                inputs.add(branch[:length])
                inputs.around.append(branch[length:].clone())
    for hook in hooks:
        hook.remove()
    return found
