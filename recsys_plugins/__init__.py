"""Recommender experiments on RecBole."""

import os

import lazy_loader

from recsys_plugins.threads import limit_spinning as _limit_spinning

# The public names are listed in `__init__.pyi`. Each is imported on first use, so that a server loads nothing of
# training or file reading.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

# These libraries report their use to their makers unless told not to before they are imported.
for _switch in ("ORT_DISABLE_TELEMETRY", "HF_HUB_DISABLE_TELEMETRY"):
    os.environ.setdefault(_switch, "1")

_limit_spinning()
