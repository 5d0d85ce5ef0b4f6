"""Gradient boosting that tries every threshold of every column."""

import numpy as np
from scipy.special import softmax


class NaiveBoosting:
    def __init__(
        self,
        loss,
        max_iter=100,
        learning_rate=0.1,
        max_leaf_nodes=31,
        max_depth=np.inf,
        min_samples_leaf=20,
        l1_regularization=0.0,
        l2_regularization=0.0,
        quantile=0.5,
    ):
        vars(self).update({name: value for name, value in locals().items() if name != "self"})
        self.longest = 10.0 if loss in ("log_loss", "poisson", "gamma") else np.inf

    def leaf(self, g, h):
        """Return the best value for these sums, and twice the fall in the loss."""
        h = h + self.l2_regularization
        value = -np.sign(g) * np.maximum(abs(g) - self.l1_regularization, 0) / h
        value = np.clip(value, -self.longest, self.longest)
        return value, -(2 * g * value + h * value**2 + 2 * self.l1_regularization * abs(value))

    def best_split(self, X, g, h, path):
        rows = self.follow(X, path)
        g, h, own = g[rows], h[rows], self.leaf(g[rows].sum(), h[rows].sum())[1]
        best = own * 1e-12, None
        for j, x in enumerate(X[rows].T if len(path) < self.max_depth else []):
            for missing_left in (True, False)[: 1 + np.isnan(x).any()]:
                keys = np.nan_to_num(x, nan=-np.inf if missing_left else np.inf)
                cuts, places = np.unique(keys, return_inverse=True)
                n, G, H = (np.bincount(places, v).cumsum()[:-1] for v in (None, g, h))
                valid = np.minimum(n, len(x) - n) >= self.min_samples_leaf
                valid &= np.minimum(H, h.sum() - H) >= 1e-3
                if valid.any():
                    G, H = G[valid], H[valid]
                    gains = self.leaf(G, H)[1] + self.leaf(g.sum() - G, h.sum() - H)[1] - own
                    if gains.max() > best[0] + own * 1e-12:
                        best = gains.max(), (j, cuts[:-1][valid][gains.argmax()], missing_left)
        return best

    def follow(self, X, path):
        rows = np.arange(len(X))
        for (j, cut, missing_left), left in path:
            x = X[rows, j]
            rows = rows[np.where(np.isnan(x), missing_left, x <= cut) == left]
        return rows

    def grow(self, X, g, h):
        """Return the path to each leaf: a list of (test, whether it goes left)."""
        leaves = [((), *self.best_split(X, g, h, ()))]
        while len(leaves) < self.max_leaf_nodes and any(leaf[2] for leaf in leaves):
            path, _, test = leaves.pop(np.argmax([leaf[1] * bool(leaf[2]) for leaf in leaves]))
            for child in (*path, (test, True)), (*path, (test, False)):
                leaves.append((child, *self.best_split(X, g, h, child)))
        return [leaf[0] for leaf in leaves]

    def derivatives(self, y, z):
        if self.loss == "log_loss":
            p = self.link(z)[:, -z.shape[1] :]
            return p - y, p * (1 - p)
        if self.loss == "poisson":
            return np.exp(z) - y, np.exp(z)
        if self.loss == "gamma":
            return 1 - y / np.exp(z), y / np.exp(z)
        if self.loss == "quantile":
            return ((z > y) - self.quantile) * (z != y), np.ones_like(z)
        return z - y, np.ones_like(z)

    def link(self, z):
        if self.loss == "log_loss":
            return softmax(z if z.shape[1] > 1 else np.hstack([0 * z, z]), axis=1)
        return np.exp(z[:, 0]) if self.loss in ("poisson", "gamma") else z[:, 0]

    def middle(self, values):
        return np.quantile(values, self.quantile, method="averaged_inverted_cdf")

    def fit(self, X, y, sample_weight=None):
        X, y = np.asarray(X, float), np.asarray(y)[:, None]
        w = np.ones(len(X)) if sample_weight is None else sample_weight
        if self.loss == "log_loss":
            y = (y == np.unique(y)) * 1.0
            logs = np.log(w @ y)
            self.baseline = logs - logs.mean() if len(logs) > 2 else np.diff(logs)
            y = y[:, -len(self.baseline) :]
        elif self.loss == "quantile":
            self.baseline = [self.middle(y)]
        else:
            mean = w @ y / w.sum()
            self.baseline = mean if self.loss == "squared_error" else np.log(mean)
        z, self.leaves = np.tile(self.baseline, (len(X), 1)), []
        for _ in range(self.max_iter):
            gradients, hessians = self.derivatives(y, z)
            for k, (g, h) in enumerate(zip(gradients.T * w, hessians.T * w, strict=True)):
                for path in filter(None, self.grow(X, g, h)):
                    rows = self.follow(X, path)
                    value = self.leaf(g[rows].sum(), h[rows].sum())[0]
                    if self.loss == "quantile":
                        value = self.middle((y - z)[rows])
                    z[rows, k] += self.learning_rate * value
                    self.leaves.append((k, path, self.learning_rate * value))
        return self

    def predict(self, X):
        X, z = np.asarray(X, float), np.tile(self.baseline, (len(X), 1))
        for k, path, value in self.leaves:
            z[self.follow(X, path), k] += value
        return self.link(z)

    predict_proba = predict
