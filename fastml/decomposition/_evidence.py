"""Minka's choice of dimension: the Laplace approximation to probabilistic PCA's evidence."""

import numpy as np
from scipy.special import gammaln


@np.errstate(divide="ignore", invalid="ignore")
def likeliest_dimension(variances: np.ndarray, n_rows: int) -> int:
    """Return the number of components, from 1 to d - 1, given all d variances in descending order.

    The evidence for k components is the product of a prior on the axes, the likelihood at its
    peak, and that peak's volume, which follows from the determinant of its Hessian.
    """
    d, rank = len(variances), np.count_nonzero(variances)
    if rank < d or d == 1:  # with no noise left, the evidence is unbounded
        return max(1, int(rank))
    variances, evidence = variances / variances[0], np.empty(d - 1)
    settled = prior = 0.0
    for k in range(1, d):
        kept, newest, noise = variances[:k], variances[k - 1], variances[k:].mean()
        half = (d - k + 1) / 2
        prior += gammaln(half) - half * np.log(np.pi) - np.log(2)
        settled += np.log(newest - variances[k:]).sum() + np.log(1 / newest - 1 / kept[:-1]).sum()
        n_angles = d * k - k * (k + 1) / 2
        hessian = settled + (d - k) * np.log(1 / noise - 1 / kept).sum() + n_angles * np.log(n_rows)
        peak = -n_rows / 2 * (np.log(kept).sum() + (d - k) * np.log(noise))
        volume = (n_angles + k) / 2 * np.log(2 * np.pi) - hessian / 2 - k / 2 * np.log(n_rows)
        evidence[k - 1] = prior + peak + volume
    return int(np.nan_to_num(evidence, nan=-np.inf).argmax()) + 1
