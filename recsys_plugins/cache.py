"""The folder for downloads and encoded texts. Everything in it can safely be deleted."""

import os
from pathlib import Path

import pooch


def cache_folder() -> Path:
    """Return the folder that `RECSYS_CACHE` names or, without that variable, one in the user's cache folder."""
    return Path(os.environ.get("RECSYS_CACHE") or pooch.os_cache("recsys-plugins"))
