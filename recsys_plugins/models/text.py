"""Texts as vectors, from a pretrained encoder. Each text is encoded once for each encoder."""

import hashlib
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import torch

from recsys_plugins.cache import cache_folder
from recsys_plugins.console import say, track
from recsys_plugins.errors import UserError
from recsys_plugins.models.evidence import unit_vectors
from recsys_plugins.storage import fingerprint

DEFAULT_ENCODER = "distilbert/distilbert-base-uncased"
FORMAT_VERSION = 1

_TEXTS_PER_COMMIT = 1024  # an interrupted run keeps what it has encoded
_LOCK_SECONDS = 60


def text_vectors(texts: list[str], encoder: str) -> np.ndarray:
    """One float32 row for each text, and zeros for an empty one. If all are empty, there are no columns.

    `encoder` is a model's name on the Hugging Face Hub or a folder. A plain transformers model is mean-pooled.
    """
    distinct = sorted({text for text in texts if text.strip()}, key=lambda text: (len(text), text))
    if not distinct:
        return np.zeros((len(texts), 0), np.float32)
    with closing(_open_cache(encoder)) as cache:
        found: dict[str, bytes] = {}
        for text in distinct:
            if row := cache.execute("SELECT vector FROM vectors WHERE digest = ?", [_digest(text)]).fetchone():
                found[text] = row[0]
        if missing := [text for text in distinct if text not in found]:
            say(f"Encoding {len(missing):,} texts with {encoder}. Later runs reuse them.")
            model = _load(encoder)
            for start in track(range(0, len(missing), _TEXTS_PER_COMMIT), "Encoding"):
                chunk = missing[start : start + _TEXTS_PER_COMMIT]
                encoded = model.encode(chunk, show_progress_bar=False).astype("<f4")
                found |= zip(chunk, map(np.ndarray.tobytes, encoded), strict=True)
                with cache:
                    rows = [(_digest(text), found[text]) for text in chunk]
                    cache.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?)", rows)
    zeros = bytes(len(found[distinct[0]]))
    return np.frombuffer(bytearray().join(found.get(text, zeros) for text in texts), "<f4").reshape(len(texts), -1)


def centred(vectors: np.ndarray, size: int) -> np.ndarray:
    """The vectors less their mean, along their `size` main directions, at unit length. Zero rows stay zero.

    Raw vectors all point much the same way, which hides what tells texts apart. There are always `size`
    columns, so a model can allocate its weights without the encoder.
    """
    result, present = np.zeros((len(vectors), size), np.float32), vectors.any(axis=1)
    if present.any():
        spread = vectors[present] - vectors[present].mean(axis=0, dtype=np.float64)
        spread = spread @ np.linalg.eigh(spread.T @ spread)[1][:, ::-1][:, :size]
        result[present, : spread.shape[1]] = unit_vectors(spread)
    return result


def _open_cache(encoder: str) -> sqlite3.Connection:
    folder = Path(encoder).expanduser()
    # A model that is retrained into the same folder is another encoder.
    files = sorted(file for file in folder.resolve().rglob("*") if file.is_file()) if folder.is_dir() else []
    identity = [[str(file), file.stat().st_size, file.stat().st_mtime_ns] for file in files] or encoder
    path = cache_folder() / f"text-vectors-v{FORMAT_VERSION}" / f"{fingerprint(identity)}.sqlite"
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        cache = sqlite3.connect(path, timeout=_LOCK_SECONDS)
        cache.execute("CREATE TABLE IF NOT EXISTS vectors (digest BLOB PRIMARY KEY, vector BLOB)")
    except sqlite3.DatabaseError as error:
        raise UserError(f"The cache {path} cannot be used: {error}. Delete it, and it is made again.") from None
    return cache


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode()).digest()


def _load(encoder: str) -> Any:
    from sentence_transformers import SentenceTransformer
    from transformers.utils import logging

    # Otherwise it reports at length that a language model's prediction head goes unused.
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    folder = Path(encoder).expanduser()
    try:
        # Loading may draw random numbers, and a run must not depend on whether the cache was warm.
        with torch.random.fork_rng():
            return SentenceTransformer(str(folder) if folder.is_dir() else encoder)
    except (OSError, ValueError) as error:
        reason = str(error).partition("\n")[0]
        raise UserError(
            f"The text encoder '{encoder}' could not be loaded: {reason} "
            "Set text_encoder to a model's name on the Hugging Face Hub or, without a network, to a model's folder."
        ) from None
