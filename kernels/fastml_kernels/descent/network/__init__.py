"""Multilayer perceptrons: layout, passes over rows, and their solvers."""
