import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

ROOT = Path(__file__).parents[1]
ENVIRONMENT = dict(os.environ)  # starting a Dask cluster leaves thread limits in the real one

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def seeded():
    """Make `random_state=None` repeatable too, so that no test passes or fails by chance."""
    np.random.seed(0)


@pytest.fixture(scope="session")
def table():
    """Read one of the real tables in FASTML_DATA, such as table("spam"), or skip without it."""

    def read(name):
        import pandas as pd

        if "FASTML_DATA" not in os.environ:
            pytest.skip("FASTML_DATA is not set")
        return pd.read_csv(next(Path(os.environ["FASTML_DATA"]).glob(f"{name}.csv*")))

    return read


@pytest.fixture(scope="session")
def run_python():
    """Run code in a new process, with keywords as environment variables; return its output."""

    def run(code, **variables):
        path = os.pathsep.join([str(ROOT), str(ROOT / "kernels")])
        done = subprocess.run(
            [sys.executable, "-c", textwrap.dedent(code)],
            env={**ENVIRONMENT, "PYTHONPATH": path, **variables},
            cwd=ROOT,
            capture_output=True,
            text=True,
            timeout=2400,
        )
        assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
        return done.stdout.strip()

    return run
