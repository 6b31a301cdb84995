"""Platt scaling: a straight line from a model's raw log-odds to calibrated ones."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from models.heads.head import probability


class PlattScaler(NamedTuple):
    slope: float = 1.0
    offset: float = 0.0
    loss: float = 0.0  # The mean cross-entropy on the rows that it was fitted to.

    @classmethod
    def fit(
        cls,
        logits: ArrayLike,
        targets: ArrayLike,
        weights: ArrayLike | None = None,
        slope_bounds: tuple[float, float | None] = (1e-3, None),
    ) -> Self:
        """Targets are moved in from 0 and 1, as in Platt's paper, so that a few rows give no certainty."""
        from scipy.optimize import minimize  # Slow to import, and most commands fit nothing.
        from scipy.special import expit

        x, y = np.asarray(logits, float), np.asarray(targets, float)
        y = np.clip(y, 1 / ((y == 0).sum() + 2), 1 - 1 / ((y > 0).sum() + 2))
        shares = np.ones(len(x)) if weights is None else np.asarray(weights, float)
        shares = shares / shares.sum()

        def loss_and_gradient(line: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
            scaled = line[0] * x + line[1]
            errors = shares * (expit(scaled) - y)
            loss = float(shares @ (np.logaddexp(0, scaled) - y * scaled))
            return loss, np.array([errors @ x, errors.sum()])

        found = minimize(
            loss_and_gradient, [1, 0], jac=True, method="L-BFGS-B", bounds=[slope_bounds, (None, None)]
        )
        return cls(float(found.x[0]), float(found.x[1]), float(found.fun))

    @property
    def midpoint(self) -> float:
        """The raw log-odds whose probability is one half."""
        return -self.offset / self.slope

    def probability(self, logit: float) -> float:
        return probability(self.slope * logit + self.offset)
