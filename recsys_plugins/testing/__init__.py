"""Tests for anyone's plugin."""

from recsys_plugins.testing.contract import ModelContract
from recsys_plugins.testing.planted import planted_data

__all__ = ["ModelContract", "planted_data"]
