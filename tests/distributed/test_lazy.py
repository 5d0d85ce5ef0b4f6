import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.preprocessing import OneHotEncoder

from fastml import distributed
from fastml.linear_model import LogisticRegression
from fastml.preprocessing import StandardScaler
from tests.distributed.clusters import CHUNKS, blobs, cut

pytestmark = pytest.mark.usefixtures("client")
X, y = blobs()


@pytest.mark.parametrize("method", ["predict", "predict_proba", "decision_function"])
def test_blocks_give_the_whole_answer(method):
    model = LogisticRegression().fit(X, np.array(["ant", "bee", "cat"])[y])
    got, want = getattr(distributed, method)(model, cut(X)), getattr(model, method)(X)
    assert (got.shape, got.dtype, got.chunks[0]) == (want.shape, want.dtype, CHUNKS)
    if method == "predict":
        np.testing.assert_array_equal(got.compute(), want)
    else:
        np.testing.assert_allclose(got.compute(), want, atol=1e-12)


def test_later_blocks_are_not_read_until_asked_for():
    bad = X.copy()
    bad[-1] = np.nan
    lazy = distributed.predict(LogisticRegression().fit(X, y), cut(bad))
    assert lazy[:1000].compute().shape == (1000,)
    with pytest.raises(ValueError, match="NaN"):
        lazy.compute()


def test_frames_in_and_out():
    frame = pd.DataFrame(X, columns=list("abcdef"))
    lazy, model = dd.from_pandas(frame, npartitions=4), StandardScaler().fit(frame)
    np.testing.assert_allclose(distributed.transform(model, lazy).compute(), model.transform(frame))
    model.set_output(transform="pandas")
    got = distributed.transform(model, lazy[lazy.a > 1]).compute()
    pd.testing.assert_frame_equal(got, model.transform(frame[frame.a > 1]), check_column_type=False)


def test_any_estimator_with_sparse_output_and_no_cluster():
    encoder = OneHotEncoder().fit(y[:, None])
    with dask.config.set(scheduler="synchronous"):
        got = distributed.transform(encoder, cut(y[:, None])).compute()
    np.testing.assert_array_equal(got.toarray(), np.eye(3)[y])


def test_a_mismatch_shows_at_once():
    with pytest.raises(NotFittedError):
        distributed.predict(LogisticRegression(), cut(X))
    with pytest.raises(ValueError, match="features"):
        distributed.predict(LogisticRegression().fit(X, y), cut(X[:, :2]))
