"""Histogram gradient boosting: `boost` fits `BoostedTrees`, and a `Predictor` scores rows."""

from fastml_kernels.tree.boosting.booster import Booster, Sample, boost
from fastml_kernels.tree.boosting.model import BoostedTrees
from fastml_kernels.tree.boosting.predict import Predictor
from fastml_kernels.tree.boosting.settings import Settings

__all__ = ["BoostedTrees", "Booster", "Predictor", "Sample", "Settings", "boost"]
