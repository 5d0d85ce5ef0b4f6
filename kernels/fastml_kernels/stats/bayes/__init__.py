"""Naive Bayes: sums for each class in one pass, and scores from tables of their logs."""
