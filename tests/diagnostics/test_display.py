import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text
from sklearn.dummy import DummyClassifier

from fastml import diagnostics
from fastml.feature_selection import correlation_matrix, variance_inflation_factors
from fastml.neighbors import KNeighborsClassifier

ODD = ["cost $\\oops$", "_hidden", "a^b & c"]
X = pd.DataFrame(np.random.default_rng(0).normal(size=(80, 3)), columns=ODD)
y = np.where(X[ODD[0]] + X[ODD[1]] > 0, "up", "down")
NEAR = KNeighborsClassifier(3)


def members():
    return {name: KNeighborsClassifier(k).fit(X, y) for k, name in enumerate(ODD, 2)}


def curve(values):
    errors = np.linspace(1, 0, len(values))[:, None]
    return diagnostics.Curve(ODD[0], values, errors, errors, ODD[0], False)


RESULTS = {
    "learning": lambda: diagnostics.learning_curve(DummyClassifier(), X, y),
    "complexity": lambda: diagnostics.complexity_curve(NEAR, X, y, "n_neighbors", range(1, 31)),
    "named values": lambda: curve(np.array(ODD, object)),
    "bias": lambda: diagnostics.bias_variance(NEAR, X, y, n_resamples=10),
    "Bayes": lambda: diagnostics.bayes_error_bounds(X, y),
    "collinearity": lambda: diagnostics.collinearity(X),
    "diversity": lambda: diagnostics.member_diversity(members(), X, y),
    "split": lambda: diagnostics.variance_split(members(), X, y),
    "majority": lambda: diagnostics.majority_accuracy(members(), X, y),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", RESULTS)
def test_results_print_briefly_and_plot_with_labels(name):
    result, figure = RESULTS[name](), Figure()
    lines = repr(result).splitlines()
    assert lines[0].startswith(type(result).__name__) and 2 < len(lines) < 18
    ax = figure.subplots()
    assert result.plot(ax) is ax
    figure.draw_without_rendering()  # fails if the first name is read as mathematics
    assert ax.get_xlabel() and ax.get_ylabel() and (ax.get_legend() or len(figure.axes) == 2)
    if name in ("named values", "collinearity", "diversity"):
        assert set(ODD) <= {text.get_text() for text in figure.findobj(Text)}


def test_a_grid_of_factors_gets_a_logarithmic_axis():
    for values, scale in (np.logspace(-3, 3, 7), "log"), (np.arange(1, 51), "linear"):
        assert curve(values).plot(Figure().subplots()).get_xscale() == scale


def test_collinearity_names_the_worst_column_first():
    table = X.assign(double=2 * X[ODD[1]], constant=1.0)
    found = diagnostics.collinearity(table)
    np.testing.assert_array_equal(found.correlations, correlation_matrix(table))
    np.testing.assert_array_equal(found.inflation_factors, variance_inflation_factors(table))
    assert repr(found).splitlines()[2].split() == ["_hidden", "inf", "double", "1"]
