"""What a bug report or a benchmark needs to say about this installation."""

import platform
from importlib.metadata import version

from threadpoolctl import threadpool_info

import fastml
from fastml_kernels.runtime import gate, loops, target

_DEPENDENCIES = "numba", "llvmlite", "numpy", "scipy", "scikit-learn", "threadpoolctl"


def engine() -> str:
    """Describe the threads and vectors that a large job would get."""
    layer = f"prange, {loops.threading_layer()}" if gate.uses_prange() else "plain"
    return f"{gate.thread_count()} threads ({layer}), {target.VECTOR_PATH} vectors"


def main() -> None:
    facts = {
        "fastml": fastml.__version__,
        "python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        **{name: version(name) for name in _DEPENDENCIES},
        "cpu": target.CPU_NAME,
        "kernels": engine(),
        "blas": ", ".join(
            f"{pool['internal_api']} {pool['version']} {pool.get('architecture') or ''}".strip()
            for pool in threadpool_info()
            if pool["user_api"] == "blas"
        ),
    }
    for name, value in facts.items():
        print(f"{name:<14} {value}")
