"""Mixes of saved lists. Imports no torch."""
