"""What every kernel stands on, and the one place that touches Numba's internals."""

from fastml_kernels.runtime.arrays import aligned_empty, frozen
from fastml_kernels.runtime.blas_limit import serial_blas
from fastml_kernels.runtime.compile import helper, inline, kernel
from fastml_kernels.runtime.gate import thread_count, threads
from fastml_kernels.runtime.launch import SERIAL, Team, parallel
from fastml_kernels.runtime.pacing import paced
from fastml_kernels.runtime.plugins import plugin

__all__ = [
    "SERIAL",
    "Team",
    "aligned_empty",
    "frozen",
    "helper",
    "inline",
    "kernel",
    "paced",
    "parallel",
    "plugin",
    "serial_blas",
    "thread_count",
    "threads",
]
