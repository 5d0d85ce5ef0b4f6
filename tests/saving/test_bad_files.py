import contextlib
import copy
import io
import pickle
import zipfile

import numpy as np
import pytest

import fastml
from tests.saving.editing import objects, pack, unpack
from tests.saving.models import CASES, answers, fitted


@pytest.fixture
def saved(tmp_path):
    def save(name):
        fastml.save(fitted(name)[0], path := tmp_path / name)
        return path

    return save


def test_every_truncation_and_flipped_byte_is_refused_or_harmless(saved):
    path = saved("Ridge")
    whole, want = path.read_bytes(), unpack(path)
    for at in range(len(whole)):
        path.write_bytes(whole[:at])
        with pytest.raises(ValueError, match="not a valid fastml model"):
            fastml.load(path)
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 0x81]) + whole[at + 1 :])
        with contextlib.suppress(ValueError):  # some bytes, such as dates, mean nothing
            np.testing.assert_array_equal(fastml.load(path).coef_, want[1][0])


def test_a_newer_file_says_so(saved):
    path = saved("Ridge")
    document, arrays = unpack(path)
    with pytest.raises(ValueError, match=r"version 99, from fastml 7\.0\. .* upgrade"):
        fastml.load(pack(path, {**document, "version": 99, "written_by": "7.0"}, arrays))


def test_a_parameter_that_came_after_the_file_takes_its_default(saved):
    path = saved("Ridge")
    document, arrays = unpack(path)
    del document["model"]["state"]["positive"]
    assert fastml.load(pack(path, document, arrays)).positive is False


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"class": "collections.Counter", "state": {}}, "collections.Counter"),
        ({"constant": "builtins.print"}, "builtins.print"),
        ({"class": "fastml.linear_model.Ridge", "state": {"predict": 1}}, "in place of predict"),
        ({"array": 5}, "5.npy"),
        ({"same": 0}, "missing"),
        ({"what": 1}, "no meaning"),
    ],
)
def test_only_listed_things_are_built(tmp_path, model, message):
    document = {"format": "fastml", "version": 1, "model": model}
    with pytest.raises(ValueError, match=message):
        fastml.load(pack(tmp_path / "file", document, []))


def test_pickles_and_false_sizes_are_refused_unread(saved):
    path = saved("Ridge")
    document, arrays = unpack(path)
    header = {"descr": "<f8", "fortran_order": False, "shape": (10**12,)}
    np.lib.format.write_array_header_1_0(huge := io.BytesIO(), header)
    for first, message in (huge.getvalue(), "size of its shape"), (np.array([{}]), "dtype object"):
        with pytest.raises(ValueError, match=message):
            fastml.load(pack(path, document, [first, *arrays[1:]]))
    with pytest.raises(ValueError, match="compressed"):
        fastml.load(pack(path, document, arrays, zipfile.ZIP_DEFLATED))
    path.write_bytes(pickle.dumps(fitted("Ridge")[0]))
    with pytest.raises(ValueError, match="not a valid fastml model"):
        fastml.load(path)


def states(document):
    return [found["state"] for found in objects(document)]


@pytest.mark.parametrize(
    ("name", "attribute", "entry"),
    [
        ("RandomForestClassifier", "feature", 4),
        ("RandomForestClassifier", "codes", 3),
        ("RandomForestClassifier", "left_is_leaf", True),
        ("HistGradientBoostingRegressor", "n_splits", 1000),
        ("KNeighborsClassifier", "_codes", 3),
        ("SVC", "support_", -1),
        ("SVC", "n_support_", 1000),
        ("strata", "rows", 60),
        ("weighted_bags", "features", 4),
        ("weighted_bags", "cumulative", 0),
        ("bagged_votes", "codes", 3),
    ],
)
def test_an_index_out_of_range_is_refused_on_loading(saved, name, attribute, entry):
    path = saved(name)
    document, arrays = unpack(path)
    number = next(state[attribute]["array"] for state in states(document) if attribute in state)
    arrays[number][:] = entry
    with pytest.raises(ValueError, match="not a valid fastml model"):
        fastml.load(pack(path, document, arrays))


def test_a_sparse_index_out_of_range_is_refused_on_loading(saved):
    path = saved("sparse_points")
    document, arrays = unpack(path)
    arrays[document["model"]["state"]["_points"]["csr"][1]["array"]][0] = 4
    with pytest.raises(ValueError, match="not a valid fastml model"):
        fastml.load(pack(path, document, arrays))


def edits(document, arrays):
    """Yield the file with one array cut short, or with one array or number far out of range."""
    for number, array in enumerate(arrays):
        changed = [array[:-1], array[..., :-1]][: array.ndim] if array.size else []
        if array.dtype.kind in "iu":
            changed += [np.full(array.shape, entry) for entry in (2**31 - 2, -(2**31) + 2)]
        for other in changed:
            yield document, [*arrays[:number], other, *arrays[number + 1 :]]
    for place, state in enumerate(states(document)):
        for key, value in state.items():
            if (type(value) is int and key.strip("_") != key) or key in ("n_rows", "n_features"):
                edited = copy.deepcopy(document)
                states(edited)[place][key] = 10**5
                yield edited, arrays


@pytest.mark.parametrize("name", CASES)
def test_an_edited_file_raises_or_answers_but_never_crashes(saved, name):
    path, n_edits = saved(name), 0
    for document, arrays in edits(*unpack(path)):
        n_edits += 1
        try:
            model = fastml.load(pack(path, document, arrays))
        except ValueError:
            continue
        # What loads is an attribute that no kernel reads, or one that Python code checks.
        with contextlib.suppress(ValueError, IndexError), np.errstate(all="ignore"):
            answers(model, CASES[name][1])
    assert n_edits
