import itertools
from functools import partial

import numba
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats

from fastml.resample import bootstrap, correlation, resample_counts, resample_indices
from fastml_kernels.resample.moments import MomentBootstrap
from fastml_kernels.resample.quantiles import QuantileBootstrap
from tests.reference import ensembles as reference

RNG = np.random.default_rng(0)
X = RNG.gamma(2, size=150)
Y = X + RNG.normal(size=150)
BUILT_IN = {
    "mean": np.mean,
    "var": np.var,
    "std": partial(np.std, ddof=1),
    "median": np.median,
    "quantile": partial(np.quantile, q=0.8),
}


def difference(x, y, axis=-1):
    return x.mean(axis=axis) - y.mean(axis=axis)


def pearson(x, y, axis=-1):
    return stats.pearsonr(x, y, axis=axis).statistic


def assert_agree(ours, theirs, tolerance=0.2):
    """Within Monte Carlo noise, measured in standard errors."""
    assert ours.bootstrap_distribution.shape == theirs.bootstrap_distribution.shape
    np.testing.assert_allclose(ours.standard_error, theirs.standard_error, rtol=0.05)
    gap = np.subtract(ours.confidence_interval, theirs.confidence_interval)
    assert (np.abs(gap) <= tolerance * theirs.standard_error).all()


@pytest.mark.parametrize("method", ["percentile", "basic", "BCa"])
@pytest.mark.parametrize("name", BUILT_IN)
def test_intervals_agree_with_scipy(name, method):
    ours, theirs = (
        run((X,), BUILT_IN[name], method=method, n_resamples=20_000, rng=1)
        for run in (bootstrap, stats.bootstrap)
    )
    assert_agree(ours, theirs, 0.35 if name in ("median", "quantile") else 0.2)


@pytest.mark.parametrize("alternative", ["two-sided", "less", "greater"])
@pytest.mark.parametrize("method", ["percentile", "basic", "BCa"])
@pytest.mark.parametrize(
    ("data", "statistic", "paired"),
    [
        *(((X,), statistic, False) for statistic in BUILT_IN.values()),
        ((X, Y[:90]), difference, False),
        ((X, Y), pearson, True),
    ],
)
def test_the_same_resamples_give_scipys_interval(data, statistic, paired, method, alternative):
    options = {"paired": paired, "method": method, "alternative": alternative}
    theirs = stats.bootstrap(data, statistic, n_resamples=499, rng=2, **options)
    statistic = correlation if statistic is pearson else statistic
    ours = bootstrap(data, statistic, n_resamples=0, bootstrap_result=theirs, **options)
    np.testing.assert_allclose(ours.confidence_interval, theirs.confidence_interval, rtol=1e-9)
    assert ours.standard_error == pytest.approx(theirs.standard_error)


@pytest.mark.portable
def test_correlation_agrees_with_scipy_under_every_name():
    run = partial(bootstrap, (X, Y), paired=True, rng=3)
    ours = run("correlation")
    assert_agree(ours, stats.bootstrap((X, Y), pearson, paired=True, rng=3))
    assert run(stats.pearsonr).confidence_interval == ours.confidence_interval
    assert run(np.corrcoef).confidence_interval.low[0, 1] == ours.confidence_interval.low
    assert correlation(X, Y) == pytest.approx(np.corrcoef(X, Y)[0, 1])


@pytest.mark.parametrize("statistic", [np.mean, np.median, stats.sem])
def test_axes_follow_scipy(statistic):
    data = (np.random.default_rng(4).normal(size=(2, 200, 3)),)
    ours, theirs = (
        run(data, statistic, axis=1, method="percentile", rng=4)
        for run in (bootstrap, stats.bootstrap)
    )
    assert_agree(ours, theirs, 0.6)


@pytest.mark.portable
@pytest.mark.parametrize("n", [3, 37, 2047, 2049])
def test_moment_draws_are_multinomial(n):
    rows = np.unique(np.linspace(0, n - 1, 20).astype(int))
    marks = np.arange(n) == rows[:, None]
    counts = MomentBootstrap("mean", marks).resampled(20_000, 5) * n
    np.testing.assert_allclose(counts, counts.round(), atol=1e-9)
    for copies in range(3):
        share = (counts.round() == copies).mean(axis=1)
        np.testing.assert_allclose(share, stats.binom.pmf(copies, n, 1 / n), atol=0.014)
    if len(rows) == n:
        np.testing.assert_allclose(counts.sum(axis=0), n)
    assert abs(np.corrcoef(counts[0, 1:], counts[0, :-1])[0, 1]) < 0.03


def test_blocks_of_a_sorted_sample_keep_the_exact_variance():
    x = np.arange(9000.0)
    means = bootstrap((x,), np.mean, rng=6).bootstrap_distribution
    assert stats.kstest(means, "norm", (x.mean(), x.std() / len(x) ** 0.5)).pvalue > 0.01


@pytest.mark.parametrize("n_slices", [1, 2])
def test_quantiles_follow_the_enumerated_distribution(n_slices):
    x, levels = np.array([0.0, 1, 10, 100]), [0.25, 0.5, 1]
    every = np.quantile(list(itertools.product(x, repeat=4)), levels, axis=1).T @ [1, 1e3, 1e6]
    values, ways = np.unique(every, return_counts=True)
    drawn = QuantileBootstrap(np.tile(x, (n_slices, 1)), levels).resampled(25_600, 7)
    seen, counts = np.unique(drawn[:, 0].T @ [1, 1e3, 1e6], return_counts=True)
    np.testing.assert_allclose(seen, values)
    assert stats.chisquare(counts, ways * 100).pvalue > 0.01


@pytest.mark.portable
@pytest.mark.parametrize("statistic", [np.mean, np.median])
def test_slices_share_their_draws(statistic):
    both = bootstrap((np.column_stack([X, -X]),), statistic, n_resamples=99, rng=8)
    np.testing.assert_allclose(both.bootstrap_distribution[0], -both.bootstrap_distribution[1])


@pytest.mark.parametrize(
    ("statistic", "truth", "method"),
    [(np.mean, 2.0, "BCa"), (np.mean, 2.0, "basic"), (np.median, 1.67835, "percentile")],
)
def test_intervals_reach_their_coverage(statistic, truth, method):
    rng = np.random.default_rng(9)
    options = {"n_resamples": 999, "confidence_level": 0.9, "method": method, "rng": rng}
    results = [bootstrap((rng.gamma(2, size=200),), statistic, **options) for _ in range(600)]
    low, high = np.transpose([result.confidence_interval for result in results])
    assert ((low <= truth) & (truth <= high)).mean() == pytest.approx(0.9, abs=0.035)


@pytest.mark.parametrize("value", [2.5, 0.1, 0.0, 1e300])
@pytest.mark.parametrize("statistic", [*BUILT_IN.values(), max])
def test_a_constant_sample_gives_a_point(statistic, value):
    result = bootstrap((np.full(24, value),), statistic, n_resamples=499, rng=12)
    want = 0 if statistic in (BUILT_IN["var"], BUILT_IN["std"]) else value
    assert result.confidence_interval == (want, want) and result.standard_error == 0


def test_ties_and_extremes_have_a_bca_interval():
    low, high = bootstrap((np.repeat([1, 2, 3], [9, 4, 9]),), np.median, rng=0).confidence_interval
    assert (low, high) == (1, 3)
    low, high = bootstrap((X,), np.min, n_resamples=499, rng=0).confidence_interval
    assert X.min() == low < high


@pytest.mark.parametrize(("shift", "scale"), [(1.75e9, 1), (0, 1e-170), (0, 1e170)])
def test_units_and_offsets_do_not_matter(shift, scale):
    plain, moved = (bootstrap((x,), np.std, rng=1) for x in (X, X * scale + shift))
    np.testing.assert_allclose(
        np.divide(moved.confidence_interval, scale), plain.confidence_interval, rtol=1e-5
    )
    assert moved.standard_error / scale == pytest.approx(plain.standard_error, rel=1e-5)


def test_an_outlier_leaves_other_resamples_their_digits():
    x, y = np.append(X, 1e12), np.append(Y, 1e12)
    variances = bootstrap((x,), np.var, rng=1).bootstrap_distribution
    assert variances[variances < 1e6].mean() == pytest.approx(X.var(), rel=0.03)
    closed = MomentBootstrap("correlation", x, y).jackknives()[0]
    np.testing.assert_allclose(closed, reference.jackknife((x, y), pearson))


@numba.njit
def group_summary(labels, values):
    sums = np.zeros(2)
    for label, value in zip(labels, values):  # noqa: B905
        sums[label] += value
    return sums


@numba.njit
def median_gap(x, y):
    if x.sum() < 0:
        raise ValueError("the sum is negative")
    x.sort()
    return x[len(x) // 2] - np.median(y)


@pytest.mark.parametrize(
    ("statistic", "data", "paired"),
    [(group_summary, ((X > 2).astype(int), Y), True), (median_gap, (X, Y[:80]), False)],
)
def test_a_numba_function_equals_its_python_form(statistic, data, paired):
    before = [sample.copy() for sample in data]
    ours, plain = (
        bootstrap(data, function, paired=paired, n_resamples=999, rng=5)
        for function in (statistic, statistic.py_func)
    )
    np.testing.assert_allclose(ours.bootstrap_distribution, plain.bootstrap_distribution)
    np.testing.assert_allclose(ours.confidence_interval, plain.confidence_interval)
    for sample, copy in zip(data, before, strict=True):
        np.testing.assert_array_equal(sample, copy)


def test_an_error_in_a_numba_function_reaches_the_caller():
    with pytest.raises(ValueError, match="the sum is negative"):
        bootstrap((X - X.mean() + 0.01, Y), median_gap, rng=0)


@pytest.mark.parametrize("statistic", [np.var, np.median, stats.sem])
def test_threads_and_batches_change_no_bit(statistic):
    data = (np.random.default_rng(1).normal(size=(4200, 2)),)
    run = partial(bootstrap, data, statistic, n_resamples=300, method="basic", rng=2)
    np.testing.assert_array_equal(
        run(n_jobs=1, batch=7).bootstrap_distribution, run().bootstrap_distribution
    )


def test_an_earlier_result_grows_by_new_resamples():
    first = bootstrap((X,), np.mean, n_resamples=100, rng=0)
    both = bootstrap((X,), np.mean, n_resamples=100, rng=0, bootstrap_result=first)
    np.testing.assert_array_equal(both.bootstrap_distribution[:100], first.bootstrap_distribution)
    assert len(set(both.bootstrap_distribution)) == 200


def test_containers_give_one_answer():
    x = np.random.default_rng(0).integers(100, 256, 50)
    want = bootstrap((x.astype(float),), np.var, rng=0).confidence_interval
    forms = (
        x.tolist(),
        x.astype(np.uint8),
        x.astype(">f8"),
        pd.Series(x, dtype="Int64"),
        pl.Series(x),
    )
    for form in forms:
        assert bootstrap((form,), np.var, random_state=0).confidence_interval == want
    single = bootstrap((x.astype(np.float32),), np.var, rng=0)
    assert single.bootstrap_distribution.dtype == np.float32
    np.testing.assert_allclose(single.confidence_interval, want, rtol=1e-5)


def test_other_keywords_and_missing_values_reach_a_plain_callable():
    lower = bootstrap((X,), partial(np.quantile, q=0.5, method="lower"), n_resamples=99, rng=0)
    assert np.isin(lower.bootstrap_distribution, X).all()
    holed = bootstrap((np.append(X, np.nan),), np.nanmean, n_resamples=99, rng=0)
    assert holed.confidence_interval.low < X.mean() < holed.confidence_interval.high
    with pytest.warns(stats.DegenerateDataWarning):
        bootstrap(([1, 2, 3], [1, 3, 2]), correlation, paired=True, rng=0)


@pytest.mark.parametrize(
    ("data", "statistic", "options", "cause"),
    [
        (X, np.mean, {}, "sequence of samples"),
        (([1.0],), np.mean, {}, "two or more"),
        (([1.0, np.nan],), np.mean, {}, "NaN"),
        ((X, Y), np.mean, {}, "one sample"),
        ((X, Y), correlation, {}, "paired=True"),
        ((X, Y[:9]), difference, {"paired": True}, "same length"),
        ((X,), "mode", {}, "callable"),
        ((X,), partial(np.quantile, q=95), {}, "between 0 and 1"),
        ((X,), lambda x, axis: x.sum(), {}, "reduce the axis"),
        ((X,), np.mean, {"confidence_level": 95}, "confidence_level"),
        ((X,), np.mean, {"n_resamples": 0}, "n_resamples"),
        ((X,), np.mean, {"method": "normal"}, "method"),
        ((X,), np.mean, {"axis": 1}, "axis"),
        ((X,), np.mean, {"bootstrap_result": 3}, "bootstrap_result"),
    ],
)
def test_bad_input_is_named(data, statistic, options, cause):
    with pytest.raises(ValueError, match=cause):
        bootstrap(data, statistic, **options)


@pytest.mark.portable
@pytest.mark.parametrize(
    "options",
    [
        {"weights": np.arange(30)},
        {"scheme": "stratified", "strata": list("ab" * 15), "size": 0.5},
        {"scheme": "subsample", "size": 12},
        {"scheme": "disjoint"},
        {"scheme": "blocks", "block_length": 4},
    ],
)
def test_public_indices_and_counts_are_one_draw(options):
    rows, counts = (run(30, 4, rng=1, **options) for run in (resample_indices, resample_counts))
    np.testing.assert_array_equal([np.bincount(part, minlength=30) for part in rows], counts)
    assert not np.array_equal(counts, resample_counts(30, 4, rng=2, **options))
