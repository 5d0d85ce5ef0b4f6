"""The tree engine: column coding, criteria, split search, growth, the node format, prediction."""

from fastml_kernels.tree.nodes import Trees, join_trees, slice_trees
from fastml_kernels.tree.plain import PlainTree, pack_tree, unpack_tree
from fastml_kernels.tree.predict import LeafShares, LeafValues, apply_trees, sum_leaves

__all__ = [
    "LeafShares",
    "LeafValues",
    "PlainTree",
    "Trees",
    "apply_trees",
    "join_trees",
    "pack_tree",
    "slice_trees",
    "sum_leaves",
    "unpack_tree",
]
