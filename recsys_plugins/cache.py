"""Where downloads and encoded texts are kept. All of it can be deleted."""

import os
from pathlib import Path

import pooch


def cache_folder() -> Path:
    return Path(os.environ.get("RECSYS_CACHE") or pooch.os_cache("recsys-plugins"))
