"""Initialises some rows of LoRA's A matrices as linear probes for the labels, and not at random.

The answer comes many tokens after the post, and an untrained model carries little from one to the other, so
a short run from a random start stays at chance. But the activations at the post's own tokens already separate
the labels. With probes for those in the key and value projections, training only has to learn B.
"""

from collections.abc import Collection, Sequence
from typing import Any

import torch
from accelerate.utils import send_to_device
from torch import Tensor

from models.training.finetuning import tree

BATCH = 128
FULL_PROMPTS = 8  # How many posts are run with their questions, to sample the context's activations.
# Ridge penalties on a probe's output at the post's tokens, on its output at the context's (the policy and the
# questions), and on its weights. Most attention goes to the context, so any output there masks the post's.
POST_PENALTY, CONTEXT_PENALTY, WEIGHT_PENALTY = 0.02, 2, 0.05
GAIN = 100  # The size of a probe's output relative to a random row's. A larger one learns faster.


class _Activations:
    """Statistics of the input to one layer's attention."""

    def __init__(self) -> None:
        self.means: list[Tensor] = []  # Over each post's tokens.
        self.context: list[Tensor] = []
        self.last = self._squares = torch.zeros(())
        self._tokens = 0

    def capture(self, _: Any, inputs: tuple[Tensor]) -> None:
        self.last = inputs[0][0].float().cpu()

    def add(self, post: Tensor) -> None:
        self.means.append(post.mean(0))
        self._squares, self._tokens = self._squares + post.T @ post, self._tokens + len(post)

    @property
    def second_moment(self) -> Tensor:
        return self._squares.double() / self._tokens

    def probes(self, truth: Tensor) -> Tensor:
        """Ridge regression, a row for each column of `truth`."""
        means, context = torch.stack(self.means).double(), torch.cat(self.context).double()
        penalty = POST_PENALTY * self.second_moment + CONTEXT_PENALTY * context.T @ context / len(context)
        moment = means.T @ means / len(means) + penalty + WEIGHT_PENALTY * means.var(0).diag()
        probes: Tensor = torch.linalg.pinv(moment, hermitian=True) @ means.T @ (truth - truth.mean(0))
        return probes.T

    def rms(self, rows: Tensor) -> Tensor:
        """The root mean square of each row's output over the posts' tokens."""
        return ((rows @ self.second_moment) * rows).sum(1).sqrt()


@torch.no_grad()
def init_from_probes(
    decoder: Any, posts: Sequence[Sequence[tree.Tokens]], labels: Sequence[Collection[str]]
) -> None:
    """Each post is given as the prompts of its questions. Outputs do not change, since LoRA's B is 0."""
    layers = [layer.self_attn for layer in decoder.layers if hasattr(layer.self_attn.v_proj, "lora_A")]
    names = sorted({name for own in labels for name in own})
    truth = torch.tensor([[bool(own), *(name in own for name in names)] for own in labels]).double()
    for layer, inputs in zip(layers, _collect(decoder, layers, posts), strict=True):
        probes = inputs.probes(truth)
        for projection in (layer.k_proj, layer.v_proj):
            rows = projection.lora_A["default"].weight
            wanted = GAIN * inputs.rms(rows.double().cpu()).mean()
            scaled = probes * (wanted / inputs.rms(probes).clamp(min=1e-12))[:, None]
            rows[: len(scaled)] = scaled[: len(rows)].to(rows)


def _collect(
    decoder: Any, layers: Sequence[Any], posts: Sequence[Sequence[tree.Tokens]]
) -> list[_Activations]:
    activations = [_Activations() for _ in layers]
    hooks = [
        layer.v_proj.register_forward_pre_hook(inputs.capture)
        for layer, inputs in zip(layers, activations, strict=True)
    ]
    question = len(tree.common_prefix(first[::-1] for first, *_ in posts))  # The tokens that all end with.
    bare = [first[: len(first) - question] or first for first, *_ in posts]
    for start in range(0, len(posts), BATCH):
        batch = range(len(posts))[start : start + BATCH]
        packed, _ = tree.pack([[bare[at], *(posts[at] if at < FULL_PROMPTS else ())] for at in batch])
        decoder(**send_to_device(packed, decoder.device), use_cache=False)
        for inputs in activations:
            policy, *branches = inputs.last.split([len(mask) for mask in packed["branches"]])
            inputs.context += [policy] * FULL_PROMPTS * (not start)
            for at, branch in zip(batch, branches, strict=True):
                length = len(bare[at]) - len(policy)
                inputs.add(branch[:length])
                inputs.context.append(branch[length:].clone())
    for hook in hooks:
        hook.remove()
    return activations
