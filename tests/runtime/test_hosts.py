"""Threads and forks of a host program, each in a process of its own in case it aborts or hangs."""

import os
import textwrap

import pytest

from fastml_kernels.runtime import thread_count

pytestmark = pytest.mark.skipif(thread_count() < 2, reason="one core")
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork")

JOB = """
import os, signal, threading
import numpy as np

def job():
    '''Check a parallel kernel's result, and return how many threads worked on it.'''
    from fastml_kernels.runtime import parallel, threads

    if "square" not in globals():
        @parallel
        def body(task, worker, out, workers):
            out[task], workers[task] = task * task, worker

        globals()["square"] = body
    out, workers = np.zeros((2, 5000), np.int64)
    with threads(2) as team:
        square(team, len(out), out, workers)
    assert (out == np.arange(len(out)) ** 2).all()
    return len(set(workers))

def in_child(work):
    '''Return the result of work() in a forked child; a hang or an abort gives a negative one.'''
    child = os.fork()
    if child == 0:
        signal.alarm(200)
        os._exit(work())
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
"""


@pytest.fixture
def host(run_python):
    return lambda code, **variables: run_python(JOB + textwrap.dedent(code), **variables)


def test_many_python_threads_on_the_workqueue_layer(host):
    code = """
        from concurrent.futures import ThreadPoolExecutor
        print(job())
        with ThreadPoolExecutor(4) as pool:
            jobs = [pool.submit(job) for _ in range(400)]
            sizes = [job() for _ in range(100)] + [j.result() for j in jobs]
        print(len(sizes))
    """
    assert host(code, NUMBA_THREADING_LAYER="workqueue").split() == ["2", "500"]


@needs_fork
@pytest.mark.parametrize("threading", ["prange", "threads"])
def test_a_forked_child_and_its_parent_both_use_threads(host, threading):
    code = "print(job(), in_child(job), in_child(lambda: in_child(job)), job())"
    assert host(code, FASTML_THREADING=threading) == "2 2 2 2"


@needs_fork
def test_a_child_forked_after_the_hosts_prange_and_before_the_import(host):
    code = """
        import numba

        @numba.njit(parallel=True)
        def total(n):
            result = 0
            for i in numba.prange(n):
                result += i
            return result

        print(total(100), in_child(job))
    """
    assert host(code) == "4950 2"


@needs_fork
def test_a_fork_while_another_thread_compiles(host):
    code = """
        import time
        import fastml_kernels.runtime
        from numba.core.compiler_lock import global_compiler_lock

        inside = threading.Event()

        def compile_slowly():
            with global_compiler_lock:
                inside.set()
                time.sleep(0.5)

        threading.Thread(target=compile_slowly).start()
        inside.wait()
        print(in_child(job))
    """
    assert host(code) == "2"


def test_limits_are_obeyed_and_the_hosts_settings_kept(host):
    code = """
        import multiprocessing
        import sklearn.ensemble  # brings an OpenMP library
        from threadpoolctl import threadpool_info, threadpool_limits
        import fastml_kernels.runtime

        def openmp():
            pools = threadpool_info()
            return {p["filepath"]: p["num_threads"] for p in pools if p["user_api"] == "openmp"}

        with threadpool_limits(1):
            before = openmp()
            print(job(), before.items() <= openmp().items())
        print(job(), multiprocessing.get_start_method(allow_none=True))
    """
    assert host(code).split() == ["1", "True", "2", "None"]


@pytest.mark.parametrize("variable", ["OMP_NUM_THREADS", "NUMBA_NUM_THREADS"])
def test_the_environment_limits_threads(host, variable):
    assert host("print(job())", **{variable: "1"}) == "1"
