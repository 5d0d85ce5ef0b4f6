"""A cluster of separate processes on the loopback interface, and data cut unevenly for it."""

import contextlib

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

CHUNKS = 700, 0, 1, 1900, 399, 0
N_ROWS = sum(CHUNKS)


@contextlib.contextmanager
def local_client(**options):
    options = {"n_workers": 2, "threads_per_worker": 1, **options}
    with (
        LocalCluster(host="127.0.0.1", dashboard_address=None, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


def cut(array, chunks=CHUNKS):
    return da.from_array(array, (chunks, *array.shape[1:]))


def blobs(n_features=6, n_classes=3, seed=0):
    """Rows sorted by class, so that most chunks lack some."""
    rng = np.random.default_rng(seed)
    y = np.sort(rng.integers(0, n_classes, N_ROWS))
    return rng.normal(size=(N_ROWS, n_features)) + rng.normal(size=(n_classes, n_features))[y], y


def weights():
    """The first chunk has no weight at all."""
    return np.random.default_rng(1).integers(0, 4, N_ROWS) * (np.arange(N_ROWS) >= CHUNKS[0]) / 2


def assert_same_fit(got, want, rtol=1e-8, skip=()):
    """Compare all public fitted attributes."""
    names = {name for name in vars(want) if name.endswith("_") and name[0] != "_"}
    assert names == {name for name in vars(got) if name.endswith("_") and name[0] != "_"}
    for name in names - set(skip):
        ours, theirs = getattr(got, name), getattr(want, name)
        is_list = isinstance(theirs, list)
        for a, b in zip(ours, theirs, strict=True) if is_list else [(ours, theirs)]:
            assert np.shape(a) == np.shape(b), name
            if np.asarray(b).dtype.kind != "f":
                np.testing.assert_array_equal(a, b, err_msg=name)
                continue
            assert np.asarray(a).dtype == np.asarray(b).dtype, name
            floor = max(rtol * np.abs(np.nan_to_num(b)).max(initial=0), 1e-14)
            np.testing.assert_allclose(a, b, rtol=rtol, atol=floor, err_msg=name)
