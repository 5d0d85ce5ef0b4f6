"""Ensembles of models."""

__all__: list[str] = []
