"""The CPU that Numba compiles for, which NUMBA_CPU_NAME and NUMBA_CPU_FEATURES can narrow."""

from numba.core.registry import cpu_target

TRIPLE, CPU_NAME, _features = cpu_target.target_context.codegen().magic_tuple()
FEATURES = frozenset(name[1:] for name in _features.split(",") if name.startswith("+"))

if "avx512bw" in FEATURES:
    VECTOR_PATH, REGISTER_BYTES, REGISTERS = "AVX-512", 64, 32
elif "avx2" in FEATURES:
    VECTOR_PATH, REGISTER_BYTES, REGISTERS = "AVX2", 32, 16
elif TRIPLE.startswith(("aarch64", "arm64")):
    VECTOR_PATH, REGISTER_BYTES, REGISTERS = "NEON", 16, 32
else:
    VECTOR_PATH, REGISTER_BYTES, REGISTERS = "generic", 16, 16
