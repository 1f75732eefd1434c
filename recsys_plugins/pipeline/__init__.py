"""Turn a request into a list, by way of scorers, filters, a mixer and a fallback.

This package imports neither torch nor RecBole.
"""
