import numpy as np
import pytest
from scipy import stats

from fastml_kernels.resample import draw_counts, draw_indices, make_sampler

OPTIONS = {
    "bootstrap": {},
    "stratified": {"strata": np.arange(60) % 7 == 0},
    "subsample": {"n_draws": 20},
    "disjoint": {"n_parts": 7},
    "blocks": {"block_length": 7},
}


def counts(sampler, n_bags):
    out = np.full((n_bags, sampler.n_rows), -1, np.int32)
    for bag in range(n_bags):
        draw_counts(sampler, bag, out[bag])
    return out


def indices(sampler, bag):
    out = np.empty(sampler.n_draws, np.int64)
    return out[: draw_indices(sampler, bag, out)]


@pytest.mark.parametrize("scheme", OPTIONS)
def test_counts_and_indices_are_one_draw(scheme):
    sampler = make_sampler(60, 1, scheme, weights=np.arange(60) % 4, **OPTIONS[scheme])
    for bag, row in enumerate(counts(sampler, 9)):
        np.testing.assert_array_equal(row, np.bincount(indices(sampler, bag), minlength=60))


@pytest.mark.parametrize("scheme", OPTIONS)
def test_rows_of_weight_zero_are_absent(scheme):
    weights, options = np.arange(60) % 4, OPTIONS[scheme]
    kept = np.flatnonzero(weights)
    padded = make_sampler(60, 2, scheme, weights=weights, **options)
    options = {name: value[kept] if name == "strata" else value for name, value in options.items()}
    plain = make_sampler(len(kept), 2, scheme, weights=weights[kept], **options)
    np.testing.assert_array_equal(indices(padded, 3), kept[indices(plain, 3)])


@pytest.mark.parametrize("scheme", ["bootstrap", "stratified", "subsample"])
def test_draws_are_uniform(scheme):
    totals = counts(make_sampler(60, 3, scheme, **OPTIONS[scheme]), 5000).sum(axis=0)
    assert stats.chisquare(totals).pvalue > 0.01


def test_bags_and_seeds_are_independent():
    first = indices(make_sampler(8, 0, n_draws=50_000), 0)
    others = [indices(make_sampler(8, s, n_draws=50_000), b) for s, b in [(0, 1), (1, 0), (1, 1)]]
    for other in [*others, np.roll(first, 1)]:
        assert stats.chisquare(np.bincount(8 * first + other)).pvalue > 0.001


def test_a_bag_holds_632_of_1000_rows():
    share = (counts(make_sampler(10_000, 4), 50) > 0).mean()
    assert share == pytest.approx(1 - np.exp(-1), abs=0.002)


def test_draws_follow_the_weights():
    weights = np.random.default_rng(0).lognormal(0, 2, 50)
    totals = counts(make_sampler(50, 5, n_draws=10_000, weights=weights), 50).sum(axis=0)
    assert stats.chisquare(totals, weights / weights.sum() * totals.sum()).pvalue > 0.01


def test_weights_act_as_repeats():
    weights = np.random.default_rng(0).integers(0, 5, 40)
    repeated = np.repeat(np.arange(40), weights)
    weighted = make_sampler(40, 6, n_draws=len(repeated), weights=weights)
    plain = make_sampler(len(repeated), 6)
    np.testing.assert_array_equal(indices(weighted, 0), repeated[indices(plain, 0)])


@pytest.mark.parametrize(("n_draws", "want"), [(None, [1, 29, 70]), (10, [1, 2, 7]), (3, [1] * 3)])
def test_strata_keep_their_share_and_none_is_lost(n_draws, want):
    strata = np.random.default_rng(0).permutation(np.repeat([0, 1, 2], [1, 29, 70]))
    for row in counts(make_sampler(100, 7, "stratified", n_draws, strata=strata), 5):
        np.testing.assert_array_equal(np.bincount(strata, row), want)


def test_subsamples_repeat_no_row_and_parts_cover_each_once():
    drawn = counts(make_sampler(60, 8, "subsample", 25), 20)
    assert drawn.max() == 1 and (drawn.sum(axis=1) == 25).all()
    parts = counts(make_sampler(60, 8, "disjoint", n_parts=7), 7)
    assert (parts.sum(axis=0) == 1).all() and set(parts.sum(axis=1)) == {8, 9}


def test_blocks_are_runs_from_uniform_starts():
    sampler = make_sampler(20, 9, "blocks", 50_000, block_length=5)
    runs = indices(sampler, 0).reshape(-1, 5)
    assert (np.diff(runs) == 1).all() and runs.max() == 19
    assert stats.chisquare(np.bincount(runs[:, 0])).pvalue > 0.01


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"scheme": "jackknife"}, "scheme must be"),
        ({"n_draws": 0}, "size of a bag"),
        ({"scheme": "subsample", "n_draws": 6}, "from 1 to 5"),
        ({"weights": np.zeros(5)}, "all zero"),
        ({"weights": [1, 1, np.nan, 1, 1]}, "finite"),
        ({"weights": [1, 1, -1, 1, 1]}, "negative"),
        ({"weights": [1, 1]}, "5 rows"),
        ({"scheme": "stratified"}, "need strata"),
        ({"scheme": "stratified", "strata": range(5), "n_draws": 4}, "all 5 strata"),
        ({"scheme": "disjoint", "n_parts": 6}, "disjoint parts"),
        ({"scheme": "blocks", "block_length": 6}, "block_length"),
        ({"block_length": 2}, "applies to"),
    ],
)
def test_bad_options_are_named(options, cause):
    with pytest.raises(ValueError, match=cause):
        make_sampler(5, 0, **options)


def test_short_outputs_are_refused():
    with pytest.raises(ValueError, match="room"):
        draw_counts(make_sampler(5, 0), 0, np.empty(4, np.int32))
    with pytest.raises(ValueError, match="room"):
        draw_indices(make_sampler(5, 0), 0, np.empty(4, np.int64))
