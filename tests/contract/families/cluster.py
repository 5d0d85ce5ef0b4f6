from fastml.cluster import KMeans, MiniBatchKMeans

ESTIMATORS = [KMeans(2, n_init=2), MiniBatchKMeans(2, n_init=2, max_iter=5)]

_RANDOM = dict.fromkeys(
    [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")],
    "Random draws fall on other rows when rows are repeated or shuffled.",
)
EXPECTED_FAILURES = {"KMeans": _RANDOM, "MiniBatchKMeans": _RANDOM}
