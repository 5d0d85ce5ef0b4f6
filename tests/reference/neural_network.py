"""A multilayer perceptron in plain NumPy. A network is a list of (weights, biases)."""

import itertools

import numpy as np
from scipy.special import expit, log_softmax, xlogy

UNITS = {  # each function, and its derivative in terms of its output
    "relu": (lambda z: np.maximum(z, 0), lambda a: a > 0),
    "logistic": (expit, lambda a: a * (1 - a)),
    "tanh": (np.tanh, lambda a: 1 - a * a),
    "identity": (lambda z: z, lambda a: 1),
}


def initial(sizes, seed=0):
    rng = np.random.default_rng(seed)
    return [
        tuple(rng.uniform(-1, 1, shape) * np.sqrt(6 / (m + n)) for shape in ((m, n), n))
        for m, n in itertools.pairwise(sizes)
    ]


def forward(network, X, unit="relu"):
    """Return the input, each hidden layer's output, and the raw scores."""
    values = [X]
    for weights, biases in network[:-1]:
        values.append(UNITS[unit][0](values[-1] @ weights + biases))
    return [*values, values[-1] @ network[-1][0] + network[-1][1]]


def output_loss(Z, Y, output):
    """Return the predictions and each entry's loss. Y is one-hot for a softmax."""
    if output == "softmax":
        logs = log_softmax(Z, axis=1)
        return np.exp(logs), -Y * logs
    if output == "logistic":
        return expit(Z), np.logaddexp(0, Z) - Y * Z
    if output == "exp":
        return np.exp(Z), np.exp(Z) - Y + xlogy(Y, Y) - Y * Z
    return Z, (Z - Y) ** 2 / 2


def loss_and_gradient(network, X, Y, unit="relu", output="softmax", l2=1e-4, l1=0.0, weights=None):
    weights = np.ones(len(X)) if weights is None else weights
    *values, Z = forward(network, X, unit)
    predicted, losses = output_loss(Z, Y, output)
    penalty = sum(l2 / 2 * (W * W).sum() + l1 * np.abs(W).sum() for W, _ in network)
    delta, gradient, total = (predicted - Y) * weights[:, None], [], weights.sum()
    for (W, _), below in zip(network[::-1], values[::-1], strict=True):
        gradient.append(
            ((below.T @ delta + l2 * W + l1 * np.sign(W)) / total, delta.sum(0) / total)
        )
        delta = delta @ W.T * UNITS[unit][1](below)
    return (weights @ losses.sum(axis=1) + penalty) / total, gradient[::-1]


def train_with_adam(network, X, Y, epochs, batch=200, rate=1e-3, **options):
    """Change the network in place, taking the rows in order; return each epoch's loss."""
    arrays = list(itertools.chain(*network))
    means, squares = ([np.zeros_like(a) for a in arrays] for _ in range(2))
    curve, step = np.zeros(epochs), 0
    for epoch, start in itertools.product(range(epochs), range(0, len(X), batch)):
        rows, step = slice(start, start + batch), step + 1
        loss, gradient = loss_and_gradient(network, X[rows], Y[rows], **options)
        curve[epoch] += loss * len(X[rows]) / len(X)
        size = rate * np.sqrt(1 - 0.999**step) / (1 - 0.9**step)
        for a, g, m, v in zip(arrays, itertools.chain(*gradient), means, squares, strict=True):
            m += 0.1 * (g - m)
            v += 0.001 * (g * g - v)
            a -= size * m / (np.sqrt(v) + 1e-8)
    return curve
