"""A file that any release wrote opens whole, and predicts what it did then."""

import numpy as np
import pytest

import fastml
from fastml._saving import FORMAT_VERSION
from fastml._saving.kinds import KINDS
from tests.saving.editing import objects, unpack
from tests.saving.models import CASES, INPUTS, LABELS, VALUES, answers, fitted
from tests.saving.write_files import FILES

PATHS = sorted(FILES.glob("*/*.fastml"))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("path", PATHS, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_an_old_file(path, tmp_path):
    model, want = fastml.load(path), dict(np.load(path.with_suffix(".npz")))
    table = str(want.pop("table"))
    got = answers(model, table)
    for method, result in want.items():
        if result.dtype.kind == "f":
            np.testing.assert_allclose(got[method], result, 1e-9, 1e-9, err_msg=method)
        else:
            np.testing.assert_array_equal(got[method], result, method)
    stored = unpack(path)[0]["model"]["state"]
    assert [name for name in stored if name[0] != "_" and not hasattr(model, name)] == []
    if path.stem in CASES:  # an attribute that came later needs a `restore` rule
        assert fitted(path.stem)[0].__getstate__().keys() <= model.__getstate__().keys()
    if hasattr(model, "partial_fit"):
        model.partial_fit(INPUTS[table], LABELS if hasattr(model, "classes_") else VALUES)
    fastml.save(model, tmp_path / "again")


def test_the_current_version_has_a_file_for_each_class():
    paths = (FILES / str(FORMAT_VERSION)).glob("*.fastml")
    stored = {found["class"] for path in paths for found in objects(unpack(path)[0])}
    ours = {name for name in KINDS if name.startswith("fastml.") or name[0].isupper()}
    assert ours - stored == set(), "add a case, and run python -m tests.saving.write_files"
