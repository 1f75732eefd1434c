"""Turn texts into vectors with a pretrained encoder. A cache keeps the vectors for each revision of an encoder."""

import hashlib
import os
import sqlite3
from contextlib import closing, suppress
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch

from recsys_plugins.cache import cache_folder
from recsys_plugins.console import logger, track
from recsys_plugins.errors import UserError
from recsys_plugins.pipeline.similarity import unit_vectors
from recsys_plugins.storage import fingerprint

DEFAULT_ENCODER = "distilbert/distilbert-base-uncased"
FORMAT_VERSION = 1

# Vectors are written to the cache in chunks of this size, so that an interrupted run keeps what it has encoded.
_TEXTS_PER_COMMIT = 1024
_LOCK_SECONDS = 60


def text_vectors(texts: list[str], encoder: str) -> np.ndarray:
    """Encode texts, or take their vectors from the cache.

    Args:
        texts: Any texts. An empty one gets a vector of zeros.
        encoder: A model's folder, or its name on the Hugging Face Hub, which may end in `@revision`. A transformers
            model without a pooling of its own is mean-pooled.

    Returns:
        float32 of shape (texts, the encoder's width). If all texts are empty, there are no columns.
    """
    distinct = sorted({text for text in texts if text.strip()}, key=lambda text: (len(text), text))
    if not distinct:
        return np.zeros((len(texts), 0), np.float32)
    # An encoder's revision is known only once it has been downloaded.
    model = None if _identity(encoder) else _load(encoder)
    with closing(_open_cache(_identity(encoder) or encoder)) as cache:
        found: dict[str, bytes] = {}
        for text in distinct:
            if row := cache.execute("SELECT vector FROM vectors WHERE digest = ?", [_digest(text)]).fetchone():
                found[text] = row[0]
        if missing := [text for text in distinct if text not in found]:
            logger.info(f"Encoding {len(missing):,} texts with {encoder}. Later runs reuse them.")
            model = model or _load(encoder)
            for start in track(range(0, len(missing), _TEXTS_PER_COMMIT), "Encoding"):
                chunk = missing[start : start + _TEXTS_PER_COMMIT]
                encoded = model.encode(chunk, show_progress_bar=False).astype("<f4")
                found |= zip(chunk, map(np.ndarray.tobytes, encoded), strict=True)
                _store(cache, [(_digest(text), found[text]) for text in chunk])
    zeros = bytes(len(found[distinct[0]]))
    return np.frombuffer(bytearray().join(found.get(text, zeros) for text in texts), "<f4").reshape(len(texts), -1)


def centred(vectors: np.ndarray, size: int, reference: np.ndarray | None = None) -> np.ndarray:
    """Reduce text vectors to their principal components (PCA), and scale them to unit length.

    Raw vectors all point in much the same direction, which hides the differences between texts. Subtracting their mean
    removes that direction.

    Args:
        vectors: The result of `text_vectors`. Rows of zeros stay zero.
        size: The number of components to keep.
        reference: The vectors from which the mean and the components are computed, by default `vectors`. Pass the
            training items' vectors to place new items in the same space as those.

    Returns:
        An array of shape (texts, size), whatever the encoder's width, so that a model can create its weights without
        loading the encoder.
    """
    result, present = np.zeros((len(vectors), size), np.float32), vectors.any(axis=1)
    reference = vectors[present] if reference is None else reference[reference.any(axis=1)]
    if present.any() and len(reference):
        mean = reference.mean(axis=0, dtype=np.float64)
        spread = reference - mean
        directions = np.linalg.eigh(spread.T @ spread)[1][:, ::-1][:, :size]
        result[present, : directions.shape[1]] = unit_vectors((vectors[present] - mean) @ directions)
    return result


def _identity(encoder: str) -> Any:
    """Return a value that changes whenever the encoder's weights do, or None if the encoder is not on this machine."""
    folder = Path(encoder).expanduser()
    if not folder.is_dir():
        return _downloaded_revision(encoder)
    files = sorted(file for file in folder.resolve().rglob("*") if file.is_file())
    return [[str(file), file.stat().st_size, file.stat().st_mtime_ns] for file in files]


def _downloaded_revision(encoder: str) -> tuple[str, str] | None:
    """Return the encoder's name and commit in the Hub's local cache, or None if it is not there. This is offline."""
    from huggingface_hub import try_to_load_from_cache

    name, _, revision = encoder.partition("@")
    # sentence-transformers also accepts the names of its models without the prefix "sentence-transformers/".
    for repository, file in product([name, f"sentence-transformers/{name}"], ["config.json", "modules.json"]):
        # A name that is not valid on the Hub raises ValueError.
        with suppress(ValueError):
            path = try_to_load_from_cache(repository, file, os.getenv("SENTENCE_TRANSFORMERS_HOME"), revision or None)
            if isinstance(path, str):
                return repository, Path(path).parent.name
    return None


def _open_cache(identity: Any) -> sqlite3.Connection:
    path = cache_folder() / f"text-vectors-v{FORMAT_VERSION}" / f"{fingerprint(identity)}.sqlite"
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        cache = sqlite3.connect(path, timeout=_LOCK_SECONDS)
        cache.execute("CREATE TABLE IF NOT EXISTS vectors (digest BLOB PRIMARY KEY, vector BLOB)")
    except sqlite3.DatabaseError as error:
        raise UserError(f"The cache {path} cannot be used: {error}. Delete it, and it is made again.") from None
    return cache


def _store(cache: sqlite3.Connection, rows: list[tuple[bytes, bytes]]) -> None:
    try:
        with cache:
            cache.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?)", rows)
    except sqlite3.OperationalError as error:
        raise UserError(
            f"The cache in {cache_folder()} could not be written: {error}. Make room there, or set RECSYS_CACHE."
        ) from None


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode()).digest()


def _load(encoder: str) -> Any:
    from sentence_transformers import SentenceTransformer
    from transformers.utils import logging

    # Without this, transformers warns at length that a language model's prediction head is unused.
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    folder = Path(encoder).expanduser()
    # Staying with the downloaded commit keeps new vectors comparable to the cached ones.
    name, _, revision = encoder.partition("@")
    name, revision = (str(folder), "") if folder.is_dir() else _downloaded_revision(encoder) or (name, revision)
    try:
        # Loading may draw random numbers, and a run must not depend on whether the cache was warm.
        with torch.random.fork_rng():
            model = SentenceTransformer(name, revision=revision or None)
    except (OSError, ValueError) as error:
        reason = str(error).partition("\n")[0]
        raise UserError(
            f"The text encoder '{encoder}' could not be loaded: {reason} "
            "Set text_encoder to a model's name on the Hugging Face Hub or, without a network, to a model's folder."
        ) from None
    tokenizer = model.tokenizer
    if getattr(tokenizer, "pad_token", "") is None:
        # GPT-2 and similar models have no padding token. Pooling skips the padding, so any token will do.
        tokenizer.pad_token = tokenizer.eos_token or tokenizer.convert_ids_to_tokens(0)
    return model
