"""Predict with a boosted model."""

import numpy as np

from fastml_kernels.tree.boosting.links import IDENTITY, apply_link
from fastml_kernels.tree.boosting.model import BoostedTrees
from fastml_kernels.tree.predict import LeafValues, sum_leaves


def linked(scores: np.ndarray, link: int, width: int) -> np.ndarray:
    """Return the link of scores (n, K), which zeros in front first bring to `width` columns."""
    out = np.zeros((len(scores), width))
    out[:, width - scores.shape[1] :] = scores
    apply_link(link, out)
    return out


class Predictor:
    """A model laid out for prediction."""

    def __init__(self, model: BoostedTrees) -> None:
        self.model = model

    def scores(
        self, X: np.ndarray, n_jobs: int | None = None, link: int = IDENTITY, width: int = 0
    ) -> np.ndarray:
        """Return `linked` of the scores of a float32 or float64 matrix."""
        trees, values, _, baseline = self.model
        out = np.tile(baseline, (len(X), 1))
        sum_leaves(trees, LeafValues(values[:, None], len(baseline)), X, out, n_jobs)
        return linked(out, link, width or len(baseline))
