"""Choices of export and of the index benchmark. The command line reads them without loading FAISS."""

from typing import Literal

from recsys_plugins.pipeline.index import IndexKind

IndexChoice = Literal["auto", IndexKind]

MANIFEST = "bundle.json"
PREVIOUS = "previous.json"  # The manifest of the bundle that the last export replaced.
INDEX_FOLDER = "indexes"  # inside an experiment

TARGET_RECALL = 0.95
# Up to this many items, `auto` uses exact search. At about this size, IVF becomes twice as fast at the 99th percentile,
# which is worth losing 5% of the recall.
FLAT_UP_TO = 20_000

MAX_K = 1000
DEFAULT_STORED_DEPTH = 200

DEFAULT_SIZES = (10_000, 30_000, 100_000)
MIN_SIZE = 1000
MAX_SIZE = 5_000_000
