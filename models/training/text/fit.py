"""Trains a head on frozen states."""

import random
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_matrix
from sklearn.linear_model import LogisticRegression
from torch import Tensor, nn
from torch.nn import functional

from models.heads.head import Head, HeadMeta
from models.heads.ngrams import BUCKETS, buckets, tf_idf
from models.text.encoder import Floats
from models.text.normalise import normalise

_EPOCHS = 4
_BATCH = 64
_RATE = 1e-3
_HIDDEN, _TOKEN_HIDDEN = 256, 96


class _Network(nn.Module):
    """The same network as `Head.logits`, in torch, for padded batches and with dropout."""

    def __init__(self, sample: Tensor, outputs: int) -> None:
        super().__init__()
        self.centre = nn.Buffer(sample.mean(0))
        self.spread = nn.Buffer(sample.std(0) + 1e-6)
        self.text = nn.Linear(sample.shape[1], _HIDDEN)
        self.out = nn.Linear(_HIDDEN, outputs)
        self.tokens = nn.Linear(sample.shape[1], _TOKEN_HIDDEN)
        self.attention = nn.Linear(_TOKEN_HIDDEN, outputs)
        self.votes = nn.Linear(_TOKEN_HIDDEN, outputs)
        nn.init.constant_(self.out.bias, -2.5)

    def forward(self, windows: list[Tensor]) -> Tensor:
        states = nn.utils.rnn.pad_sequence(windows, batch_first=True).float().sub_(self.centre)
        states *= functional.dropout(torch.ones_like(states[:, :1]), 0.15, self.training) / self.spread
        lengths = torch.tensor([len(window) for window in windows])[:, None]
        real = torch.arange(states.shape[1]) < lengths
        mean = self.text(((real / lengths)[:, None] @ states)[:, 0])
        tokens = self.tokens(states).relu()
        attention = self.attention(tokens).masked_fill(~real[..., None], -torch.inf).softmax(1)
        whole = self.out(functional.dropout(mean.relu(), 0.2, self.training))
        return torch.add(whole, (attention * self.votes(tokens)).sum(1))


def fit(
    meta: HeadMeta,
    states: Sequence[NDArray[np.float16]],
    targets: Floats,
    weights: Floats,
) -> Head:
    """Each row has one window's states, and a target and weight for each output."""
    torch.manual_seed(0)
    shuffler = random.Random(0)
    windows = [torch.from_numpy(each) for each in states]
    wanted, weight = torch.from_numpy(targets), torch.from_numpy(weights)
    sample = torch.cat(windows[:: len(windows) // 1000 + 1]).float()
    network = _Network(sample, len(meta.outputs))
    batches = [batch for _ in range(_EPOCHS) for batch in _batches(windows, shuffler)]
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.1, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, _RATE, len(batches), pct_start=0.1)
    for batch in batches:
        logits = network([windows[row] for row in batch])
        optimiser.zero_grad()
        functional.binary_cross_entropy_with_logits(logits, wanted[batch], weight[batch]).backward()
        optimiser.step()
        schedule.step()
    return Head(meta, {name: tensor.numpy() for name, tensor in network.state_dict().items()})


def fit_ngrams(texts: Sequence[str], targets: Sequence[bool]) -> NDArray[np.float16]:
    """Logistic regression on n-grams. Its two rows are each bucket's IDF and weight."""
    present = [buckets(normalise(text)) for text in texts]
    columns, row_starts = np.concatenate(present), np.cumsum([0, *map(len, present)])
    idf = (1 + np.log((1 + len(texts)) / (1 + np.bincount(columns, minlength=BUCKETS)))).astype(np.float32)
    values = np.concatenate([tf_idf(each, idf) for each in present])
    features = csr_matrix((values, columns, row_starts), (len(texts), BUCKETS))
    model = LogisticRegression(C=4, solver="liblinear", dual=True, tol=0.01, random_state=0)
    return np.array([idf, model.fit(features, targets).coef_[0]], np.float16)


def _batches(windows: list[Tensor], shuffler: random.Random) -> list[list[int]]:
    """Rows of similar length are batched together, to reduce padding."""
    order = sorted(range(len(windows)), key=lambda row: len(windows[row]) * shuffler.uniform(0.8, 1.25))
    batches = [order[at : at + _BATCH] for at in range(0, len(order), _BATCH)]
    shuffler.shuffle(batches)
    return batches
