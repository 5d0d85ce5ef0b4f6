"""Benchmarks: `pytest bench` measures, `python -m bench.report` writes docs/benchmarks.md."""
