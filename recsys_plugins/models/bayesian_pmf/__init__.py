"""Bayesian matrix factorisation of ratings, with an exposure model for ranking."""
