"""Ids, histories, queries, top-K lists and the ranking rule."""
