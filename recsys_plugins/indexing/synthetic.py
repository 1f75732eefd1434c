"""Large catalogues that resemble a real one."""

import faiss
import numpy as np

from recsys_plugins.settings import DEFAULT_SEED

_BLOCK = 2**16
_NEIGHBOUR_SAMPLE = 2000


def grow_catalogue(item_vectors: np.ndarray, size: int) -> np.ndarray:
    """Return vectors for `size` items: the real items under their original numbers, followed by synthetic ones.

    Each synthetic vector is a real one plus noise, scaled to the real one's length. The noise keeps the catalogue's
    mean and covariance, and puts two copies of one item as far apart as real items are from their nearest neighbours.
    Less noise would make tight clusters, on which approximate indexes look better than they are.
    """
    rng = np.random.default_rng(DEFAULT_SEED)
    real = item_vectors[1:]
    mean, lengths = real.mean(axis=0), np.linalg.norm(real, axis=1, keepdims=True)
    _, spreads, directions = np.linalg.svd((real - mean) / np.sqrt(len(real)), full_matrices=False)
    gaps = faiss.knn(real[:_NEIGHBOUR_SAMPLE], real, 2)[0][:, 1]
    noise_share = min(float(np.median(gaps)) / 2 / float(np.sum(spreads**2) or 1), 1)

    grown = np.empty((size + 1, real.shape[1]), np.float32)
    grown[: len(item_vectors)] = item_vectors
    for start in range(len(item_vectors), len(grown), _BLOCK):
        block = grown[start : start + _BLOCK]
        parents = rng.integers(len(real), size=len(block))
        noise = rng.standard_normal((len(block), len(spreads)), np.float32) @ (spreads[:, None] * directions)
        block[:] = mean + np.sqrt(1 - noise_share) * (real[parents] - mean) + np.sqrt(noise_share) * noise
        block *= lengths[parents] / np.linalg.norm(block, axis=1, keepdims=True).clip(np.finfo(np.float32).tiny)
    return grown
