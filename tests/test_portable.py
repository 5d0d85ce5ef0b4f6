"""The tests marked `portable`, again with bounds checks and narrower vector instructions."""

import pytest

from fastml_kernels.runtime.target import VECTOR_PATH

TARGETS = {
    "AVX2": {"NUMBA_CPU_NAME": "x86-64-v3", "NUMBA_CPU_FEATURES": "+avx2,+fma"},
    "generic": {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""},
}


@pytest.mark.parametrize("target", TARGETS)
def test_with_bounds_checks(run_python, target):
    if target == "AVX2" and not VECTOR_PATH.startswith("AVX"):
        pytest.skip("this CPU has no AVX2")
    code = """
        import pytest
        from fastml_kernels.runtime.target import REGISTER_BYTES

        print(REGISTER_BYTES)
        raise SystemExit(pytest.main(["-q", "-n0", "-m", "portable", "-p", "no:cacheprovider"]))
    """
    output = run_python(code, NUMBA_BOUNDSCHECK="1", **TARGETS[target])
    assert output.split()[0] == {"AVX2": "32", "generic": "16"}[target]
