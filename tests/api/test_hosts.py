"""Other programs, with fastml inside them."""

import os
import threading
import time

import numpy as np
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.cluster import DBSCAN
from sklearn.datasets import make_blobs
from sklearn.manifold import TSNE, trustworthiness
from sklearn.pipeline import make_pipeline

from fastml.neighbors import KNeighborsTransformer, radius_neighbors_graph
from fastml_kernels import api

X, y = make_blobs(300, 5, centers=4, random_state=0)


class Prototypes(ClassifierMixin, BaseEstimator):
    """A few k-means centres for each class of standardised rows; the nearest one decides."""

    def fit(self, X, y):
        seen, rng = api.moments(X), np.random.default_rng(0)
        self.mean_, self.scale_ = seen.mean, np.sqrt(seen.variance)
        self.classes_, found = np.unique(y), []
        for rows in ((X[y == label] - self.mean_) / self.scale_ for label in self.classes_):
            centres = rows[api.greedy_seeds(rows, 3, rng)]
            for _ in range(10):
                gaps, masses = api.cluster_sums(
                    rows, api.nearest_centres(rows, centres)[0], centres
                )
                centres = centres + gaps / np.maximum(masses, 1)[:, None]
            found.append(centres)
        self.centres_ = np.vstack(found)
        return self

    def predict(self, X):
        nearest = api.nearest((X - self.mean_) / self.scale_, self.centres_, 1)[1]
        return self.classes_[nearest[:, 0] // 3]


def test_an_estimator_written_on_the_kernels_alone():
    assert Prototypes().fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.98


def test_the_kernels_need_neither_scikit_learn_nor_the_wrappers(run_python):
    code = """
        import sys
        sys.modules.update(dict.fromkeys(["sklearn", "fastml", "pandas", "joblib"]))
        from fastml_kernels import api, serial
        print(api.distances([[0, 0]], [[3, 4]])[0, 0])
    """
    assert run_python(code) == "5.0"


def test_other_threads_run_during_a_call():
    table, coef, rows = np.zeros((1, 1000)), np.zeros(1001), np.zeros(1_000_000, int)
    api.stochastic_steps(table, [0], coef, rows[:1], 0.1)
    coef[-1], seen = 1.0, set()
    options = {"out": coef}
    call = threading.Thread(
        None, api.stochastic_steps, None, (table, [0], coef, rows, 1e-6), options
    )
    call.start()
    while call.is_alive():
        seen.add(float(coef[-1]))
        time.sleep(0.001)
    assert seen - {1.0, float(coef[-1])}  # with the GIL held, no value between would be seen


def test_dbscan_on_our_radius_graph():
    graph = radius_neighbors_graph(X, 1.5, mode="distance", include_self=True)
    got = DBSCAN(1.5, metric="precomputed").fit_predict(graph)
    np.testing.assert_array_equal(got, DBSCAN(1.5).fit_predict(X))
    assert len(set(got)) > 2


def test_tsne_on_our_neighbours():
    tsne = TSNE(perplexity=5, metric="precomputed", init="random", max_iter=300, random_state=0)
    picture = make_pipeline(KNeighborsTransformer(n_neighbors=16), tsne).fit_transform(X)
    assert trustworthiness(X, picture) > 0.9


# Large enough for threads. `job` returns a fit's answer and the threads that it was allowed.
HOST = """
import faulthandler, numpy as np
from fastml.neighbors import KNeighborsRegressor
from fastml_kernels.runtime import thread_count
faulthandler.dump_traceback_later(600, exit=True)
X = np.random.default_rng(0).normal(size=(6000, 20))
def job(k):
    return float(KNeighborsRegressor(k).fit(X, X[:, 0]).predict(X[:2000]).sum())
want = [job(k) for k in range(1, 5)]
"""


def test_a_grid_search_shares_the_cores_between_its_workers(run_python):
    code = """
import joblib
from sklearn.model_selection import GridSearchCV
def scores(model, X, y):
    return {"r2": model.score(X, y), "threads": thread_count()}
def search(n_jobs):
    grid = {"n_neighbors": [1, 5]}
    options = {"scoring": scores, "refit": False, "cv": 2, "n_jobs": n_jobs}
    found = GridSearchCV(KNeighborsRegressor(), grid, **options)
    return found.fit(X, X[:, 0]).cv_results_
shared = search(2)
assert (shared["mean_test_r2"] == search(None)["mean_test_r2"]).all()
assert shared["mean_test_threads"].max() <= max(1, joblib.cpu_count() // 2)
"""
    run_python(HOST + code)


def test_a_threaded_server_uses_one_team_of_threads(run_python):
    code = """
import http.client, http.server, threading
from concurrent.futures import ThreadPoolExecutor
from fastml_kernels.runtime import gate
enter, leave, teams, most = gate.threads.__enter__, gate.threads.__exit__, {}, []
def entered(self):
    team = enter(self)
    if team.size > 1:
        teams[self] = threading.get_ident()
        most.append(len(set(list(teams.values()))))
    return team
def left(self, *error):
    teams.pop(self, None)
    return leave(self, *error)
gate.threads.__enter__, gate.threads.__exit__ = entered, left
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        answer = repr(job(int(self.path[1:]))).encode()
        self.send_response(200)
        self.end_headers()
        self.wfile.write(answer)
server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
threading.Thread(target=server.serve_forever, daemon=True).start()
def ask(k):
    connection = http.client.HTTPConnection(*server.server_address)
    connection.request("GET", f"/{k}")
    return float(connection.getresponse().read())
with ThreadPoolExecutor(4) as pool:
    assert list(pool.map(ask, [1, 2, 3, 4] * 3)) == want * 3
assert max(most, default=1) == 1
"""
    run_python(HOST + code)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_workers_forked_after_a_threaded_fit(run_python):
    code = """
import multiprocessing
with multiprocessing.get_context("fork").Pool(2) as pool:
    assert pool.map(job, range(1, 5)) == want
assert job(1) == want[0]
"""
    run_python(HOST + code)


def test_a_limit_of_one_thread_leaves_the_others_idle(run_python):
    code = """
import time
from threadpoolctl import threadpool_limits
time.sleep(0.5)  # idle pools spin for a moment
with threadpool_limits(1):
    before = time.process_time(), time.thread_time()
    assert [job(k) for k in range(1, 5)] == want and thread_count() == 1
    everywhere, here = time.process_time() - before[0], time.thread_time() - before[1]
assert everywhere - here < 0.2 * here, (everywhere, here)
"""
    run_python(HOST + code, OMP_WAIT_POLICY="passive")
