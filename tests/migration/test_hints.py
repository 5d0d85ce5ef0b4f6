import importlib
import pkgutil
import re

import pytest

import fastml

PACKAGES = [m.name for m in pkgutil.iter_modules(fastml.__path__) if m.ispkg and m.name[0] != "_"]


@pytest.mark.parametrize(
    ("statement", "advice"),
    [
        ("from fastml.preprocessing import StandardScaler, OneHotEncoder", "import OneHotEncoder"),
        ("from fastml.model_selection import train_test_split", "sklearn.model_selection import"),
        (
            "from fastml.ensemble import GradientBoostingClassifier",
            "HistGradientBoostingClassifier",
        ),
        ("from fastml.model_selection import HalvingGridSearchCV", "sklearn.model_selection"),
        ("from fastml.pipeline import Pipeline", "from sklearn.pipeline import"),
        ("from fastml.metrics.pairwise import rbf_kernel", "from sklearn.metrics.pairwise import"),
        ("import fastml.datasets", "from sklearn.datasets import"),
        ("from fastml import set_config", "from sklearn import set_config"),
    ],
)
def test_an_import_says_what_to_import_instead(statement, advice):
    with pytest.raises(ImportError, match=advice):
        exec(statement, {})


@pytest.mark.parametrize("package", PACKAGES)
def test_every_name_of_scikit_learn_exists_or_has_advice_that_works(package):
    ours = importlib.import_module(f"fastml.{package}")
    if importlib.util.find_spec(f"sklearn.{package}") is None:
        pytest.skip("scikit-learn has no such module")
    theirs = importlib.import_module(f"sklearn.{package}")
    for name in theirs.__all__:
        if name in vars(theirs) and not hasattr(ours, name):
            with pytest.raises(AttributeError, match=f"sklearn.{package}") as error:
                getattr(ours, name)
            for statement in re.findall(r"`(from \S+ import \w+)`", str(error.value)):
                exec(statement, {})


def test_other_missing_names_keep_the_usual_errors():
    with pytest.raises(ImportError, match="cannot import name 'Nothing'"):
        exec("from fastml.tree import Nothing", {})
    with pytest.raises(ModuleNotFoundError, match=r"No module named 'fastml\.nothing'"):
        importlib.import_module("fastml.nothing")
    assert not hasattr(fastml, "nothing")


def test_hints_load_scikit_learn_only_when_needed(run_python):
    assert run_python("import fastml, sys; print('sklearn' in sys.modules)") == "False"
