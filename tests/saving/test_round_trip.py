import datetime
import decimal
import os
import stat

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline, make_union
from sklearn.tree import DecisionTreeRegressor
from sklearn.utils import get_tags

import fastml
from fastml._saving.kinds import CONSTANTS, KINDS, constant_named
from fastml.ensemble import RandomForestRegressor, VotingRegressor
from fastml.linear_model import Ridge
from fastml.naive_bayes import MultinomialNB
from fastml.neighbors import KNeighborsRegressor
from tests.contract.catalog import ESTIMATORS
from tests.saving.editing import unpack
from tests.saving.models import CASES, FRAME, INPUTS, LABELS, METHODS, VALUES, X, answers, fitted


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.fastml"


def through(path, value):
    fastml.save(value, path)
    return fastml.load(path)


@pytest.mark.parametrize("name", CASES)
def test_a_model_answers_and_learns_on_as_before(path, name):
    model, table = fitted(name)
    loaded = through(path, model)
    assert type(loaded) is type(model)
    assert repr(loaded).count("=") == repr(model).count("=")
    np.testing.assert_equal(answers(loaded, table), answers(model, table))
    fastml.save(loaded, again := path.with_suffix(".again"))
    assert unpack(again)[0]["model"]["state"].keys() == unpack(path)[0]["model"]["state"].keys()
    if hasattr(model, "partial_fit"):
        y = LABELS if hasattr(model, "classes_") else VALUES
        for one in model, loaded:
            one.partial_fit(INPUTS[table][:30], y[:30])
        np.testing.assert_equal(answers(loaded, table), answers(model, table))
    unfitted = through(path, clone(model))
    assert unfitted.get_params().keys() == model.get_params().keys()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("model", ESTIMATORS, ids=lambda model: type(model).__name__)
def test_two_classes_several_outputs_and_named_columns(path, model):
    tags, frame = get_tags(model), pd.DataFrame(X, columns=list("abcd"))
    targets = [LABELS == "ant" if is_classifier(model) else VALUES]
    if is_classifier(model) and tags.classifier_tags.multi_label:
        targets.append((X[:, :3] > 6).astype(int))
    if is_regressor(model) and tags.target_tags.multi_output:
        targets += [X[:, :2], X[:, :1]]
    for y in targets:
        original = clone(model).fit(frame, y)
        method = next(name for name in (*METHODS, "kneighbors") if hasattr(original, name))
        got, want = (getattr(one, method)(frame) for one in (through(path, original), original))
        assert repr(got) == repr(want)


def test_every_name_on_the_list_exists():
    for kind in KINDS.values():
        assert kind.find_class().__name__ == kind.class_name
    for name in CONSTANTS:
        constant_named(name)


def test_values_keep_their_types(path):
    values = [
        *(None, True, 2**70, -0.0, float("inf"), "é\ud800", b"\x00", (1, [2]), {3}, frozenset("a")),
        *({1: "a", (2, 3): None}, slice(1, None), range(3), np.float32(0.1), np.uint64(2**63)),
        *(
            np.str_("a"),
            np.bool_(True),
            np.datetime64("2020-01-02"),
            np.dtype("f4"),
            np.float64,
            int,
        ),
        *(datetime.date(2020, 1, 2), datetime.datetime(2020, 1, 2, 3), decimal.Decimal("0.10")),
        *(pd.Timestamp("2020-01-02 03:04"), pd.Interval(0.5, 2.0), pd.NA, pd.NaT, np.exp),
    ]
    for got, want in zip(through(path, values), values, strict=True):
        assert (type(got), repr(got)) == (type(want), repr(want))
    arrays = [X.T, X[::2, 1], X[:0], X.astype(">f4"), np.array(3), LABELS, np.array([[None, "a"]])]
    for got, want in zip(through(path, arrays), arrays, strict=True):
        np.testing.assert_array_equal(got, want)
        assert got.shape == want.shape and got.dtype.isnative and got.flags.writeable
    assert type(through(path, scipy.sparse.csr_matrix(X))) is scipy.sparse.csr_matrix


def test_what_a_model_holds_twice_is_stored_once(path):
    model = VotingRegressor([("near", KNeighborsRegressor())]).fit(X, VALUES)
    loaded = through(path, model)
    assert loaded.named_estimators_.near is loaded.estimators_[0]
    assert [array.shape for array in unpack(path)[1]].count(X.shape) == 1


def test_a_forest_keeps_its_members_and_grows_on(path):
    model = RandomForestRegressor(3, warm_start=True, random_state=0).fit(X, VALUES)
    loaded = through(path, model)
    np.testing.assert_array_equal(loaded.feature_importances_, model.feature_importances_)
    np.testing.assert_array_equal(loaded.estimators_samples_, model.estimators_samples_)
    np.testing.assert_array_equal(through(path, model[1]).tree_.value, model[1].tree_.value)
    for one in model, loaded:
        one.set_params(n_estimators=5).fit(X, VALUES)
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))


def test_other_steps_of_real_pipelines(path):
    words = make_pipeline(make_union(TfidfVectorizer(stop_words="english")), MultinomialNB())
    texts = [f"the {label} number {k}" for k, label in enumerate(LABELS)]
    words.fit(texts, LABELS)
    np.testing.assert_array_equal(
        through(path, words).predict_proba(texts), words.predict_proba(texts)
    )
    columns = ColumnTransformer(
        [("gone", "drop", ["size", "town", "band", "day"])], remainder="passthrough"
    )
    logged = TransformedTargetRegressor(Ridge(), func=np.log1p, inverse_func=np.expm1)
    model = make_pipeline(columns, logged).set_output(transform="pandas").fit(FRAME, VALUES)
    np.testing.assert_array_equal(through(path, model).predict(FRAME), model.predict(FRAME))


def test_what_cannot_be_stored_is_named_before_anything_is_written(path):
    class MyRidge(Ridge):
        pass

    loop = Ridge()
    loop.itself = [loop]
    for model, message in [
        (KNeighborsRegressor(weights=lambda d: d), r"model\.weights: .*<lambda>"),
        (
            make_pipeline(DecisionTreeRegressor()),
            r"model\.steps\[0\]\[1\]: sklearn\.tree.*Regressor",
        ),
        (MyRidge(), "MyRidge"),
        (loop, "contains itself"),
    ]:
        with pytest.raises(TypeError, match=message):
            fastml.save(model, path)
    edited = Ridge().fit(X, VALUES)
    edited.coef_ = edited.coef_[:2]
    with pytest.raises(ValueError, match="Cannot save model: in Ridge, coef_"):
        fastml.save(edited, path)
    assert not list(path.parent.iterdir())


@pytest.mark.parametrize("fault", [OSError("the disk is full"), KeyboardInterrupt()], ids=repr)
def test_a_failed_write_leaves_the_old_file_whole(path, monkeypatch, fault):
    def fail(_):
        raise fault

    fastml.save(Ridge(1), path)
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(fault)):
        fastml.save(Ridge(2), path)
    assert fastml.load(path).alpha == 1
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.skipif(os.name != "posix", reason="needs links and modes")
def test_links_and_permissions_outlast_a_new_file(path):
    fastml.save(Ridge(1), path)
    path.chmod(0o600)
    (link := path.with_name("latest")).symlink_to(path)
    fastml.save(Ridge(2), str(link))
    assert link.is_symlink() and fastml.load(path).alpha == 2
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_importing_fastml_imports_no_library(run_python):
    code = "import sys, fastml; fastml.save; print({'numpy', 'sklearn'} & set(sys.modules))"
    assert run_python(code) == "set()"
