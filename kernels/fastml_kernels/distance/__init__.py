"""Distances, neighbour search and k-means."""
