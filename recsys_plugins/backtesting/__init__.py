"""Repeats a split by time at several cuts, to show whether a choice of model holds over time."""
