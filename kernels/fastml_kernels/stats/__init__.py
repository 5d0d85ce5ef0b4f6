"""Summaries of the rows of a table, and the row access that passes over them share."""
