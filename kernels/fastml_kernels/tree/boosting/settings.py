"""The settings of a boosted model, and their translation into one table's rules of growth."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastml_kernels.tree.boosting.binning import BinnedTable
from fastml_kernels.tree.boosting.partition import all_rows
from fastml_kernels.tree.boosting.state import GrowthRules

_SUPPORT = 10


class Settings(NamedTuple):
    """How trees are grown. None lifts a limit."""

    learning_rate: float = 0.1
    max_leaves: int | None = 31
    max_depth: int | None = None
    min_samples_leaf: int = 20
    l1: float = 0.0
    l2: float = 0.0
    subsample: float = 1.0  # each row's chance to be fitted in a round
    max_features: float = 1.0  # the share of the features that a node may split on
    max_bins: int = 255
    signs: Sequence[int] | None = None  # for each feature: 1 to rise with it, -1 to fall, or 0
    cliques: Sequence[Sequence[int]] | None = None  # features that may share a branch
    max_interactions: int | None = None  # distinct features in a branch
    seed: int = 0

    @property
    def support(self) -> int:
        """The rows that a level needs in order to be set apart."""
        return int(min(_SUPPORT, self.min_samples_leaf))

    def check(self, levels: np.ndarray) -> None:
        """Raise ValueError unless these settings suit features with such numbers of levels."""
        limits = self.max_depth, self.max_interactions, self.min_samples_leaf
        valid = {
            "learning_rate must be positive": 0 < self.learning_rate < np.inf,
            "max_leaves must be at least 2": self.max_leaves is None or self.max_leaves > 1,
            "max_depth, max_interactions and min_samples_leaf must be at least 1": all(
                limit is None or limit >= 1 for limit in limits
            ),
            "l1 and l2 must not be negative": self.l1 >= 0 and self.l2 >= 0,
            "subsample must lie in (0, 1]": 0 < self.subsample <= 1,
            "max_features must lie in (0, 1]": 0 < self.max_features <= 1,
            "max_bins must lie between 2 and 255": 2 <= self.max_bins <= 255,
            "signs needs one entry for each feature": (
                self.signs is None or np.shape(self.signs) == levels.shape
            ),
            f"Interaction constraints must hold feature numbers below {len(levels)}": all(
                isinstance(feature, int | np.integer) and 0 <= feature < len(levels)
                for clique in self.cliques or ()
                for feature in clique
            ),
        }
        for rule, holds in valid.items():
            if not holds:
                raise ValueError(rule + ".")
        if self.signs is not None and np.any(np.asarray(self.signs)[levels > 0]):
            raise ValueError("Categorical features cannot have monotonic constraints.")

    def n_nodes(self, n_rows: int) -> int:
        """Return the most nodes that a tree can have."""
        leaves = min(n_rows // self.min_samples_leaf, self.max_leaves or n_rows)
        return int(2 * max(1, min(leaves, 2 ** int(min(self.max_depth or 31, 31)))) - 1)


def growth_rules(
    settings: Settings,
    table: BinnedTable,
    n_features: int,
    units: np.ndarray,
    min_hessian: float,
    max_step: float,
) -> GrowthRules:
    """Express the settings by the table's columns, for gradients and hessians in `units`."""
    signs = np.append(np.zeros(n_features) if settings.signs is None else settings.signs, 0.0)
    cliques = np.zeros((len(settings.cliques or ()) + 1, n_features + 1), bool)
    for members, clique in zip(cliques, settings.cliques or (), strict=False):
        members[list(clique)] = True
    cliques[-1, :-1] = ~cliques[:, :-1].any(axis=0)  # the features that no clique names form one
    g_unit, h_unit = map(float, units)
    return GrowthRules(
        int(min(settings.max_depth or table.n_train, table.n_train)),
        int(min(settings.min_samples_leaf, table.n_train)),
        settings.support,
        min_hessian * h_unit,
        float(settings.l1) * g_unit,
        float(settings.l2) * h_unit,
        max_step * g_unit / h_unit,
        float(settings.learning_rate) * h_unit / g_unit,
        float(settings.max_features),
        signs[table.features],
        cliques[:, table.features].ravel().view(np.int8),
        int(settings.max_interactions or n_features + 1),
        all_rows(table.n_train, table.n_rows),
    )
