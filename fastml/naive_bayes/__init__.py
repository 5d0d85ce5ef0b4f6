"""Naive Bayes classifiers, from one pass of sums for each class."""

from fastml._hints import add_import_hints
from fastml.naive_bayes._counts import BernoulliNB, CategoricalNB, MultinomialNB
from fastml.naive_bayes._gaussian import GaussianNB

__all__ = ["BernoulliNB", "CategoricalNB", "GaussianNB", "MultinomialNB"]

add_import_hints(__name__)
