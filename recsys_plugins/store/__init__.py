"""Experiments and runs on disk, and the migrations of their formats."""
