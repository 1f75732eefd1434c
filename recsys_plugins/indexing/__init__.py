"""Benchmarks of FAISS indexes, and the check that an index gives the lists of an exact search."""
