import numpy as np
import pytest

from tests.reference.scripts import FOLDER, script

# Seeded models draw other numbers in each library, and solvers stop at other points.
TOLERANCES = {"tuned_pipeline": 0.003}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", sorted(path.stem for path in FOLDER.glob("*.py")))
def test_a_script_gives_the_same_results_on_both_libraries(name):
    load, run = script(name, "fastml")
    ours, theirs = run(*load()), script(name, "sklearn")[1](*load())
    assert list(ours) == list(theirs)
    for key, value in theirs.items():
        if np.asarray(value).dtype.kind == "f":
            np.testing.assert_allclose(ours[key], value, 0, TOLERANCES.get(name, 0.02), err_msg=key)
        else:
            np.testing.assert_array_equal(ours[key], value, err_msg=key)
