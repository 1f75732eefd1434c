"""Tune and run hybrids, which mix the saved lists of several models. This package imports no torch."""
