"""Random bags of rows, bootstrap statistics, and the arithmetic of ensembles."""

from fastml_kernels.resample.draws import (
    SCHEMES,
    Sampler,
    bag_size,
    draw_counts,
    draw_indices,
    make_sampler,
)

__all__ = ["SCHEMES", "Sampler", "bag_size", "draw_counts", "draw_indices", "make_sampler"]
