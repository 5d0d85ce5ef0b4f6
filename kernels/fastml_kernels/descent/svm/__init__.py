"""Kernel support vector machines: kernel values, the dual solver and prediction."""
