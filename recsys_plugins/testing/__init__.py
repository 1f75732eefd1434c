"""Ready-made tests that a plugin's author can run on their model."""

from recsys_plugins.testing.contract import ModelContract
from recsys_plugins.testing.planted import planted_data
from recsys_plugins.testing.serving import check_serving

__all__ = ["ModelContract", "check_serving", "planted_data"]
