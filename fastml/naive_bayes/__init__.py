"""Naive Bayes classifiers, from one pass of sums for each class."""

from fastml.naive_bayes._counts import BernoulliNB, CategoricalNB, MultinomialNB
from fastml.naive_bayes._gaussian import GaussianNB

__all__ = ["BernoulliNB", "CategoricalNB", "GaussianNB", "MultinomialNB"]
