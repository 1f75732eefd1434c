"""Item embeddings in FAISS."""

from pathlib import Path

import faiss
import numpy as np

from recsys_plugins.evaluation.lists import Lists


class ItemIndex:
    """Exact inner-product search. Padding is left out, so FAISS's row is the item number less one."""

    def __init__(self, item_vectors: np.ndarray) -> None:
        self.index = faiss.IndexFlatIP(item_vectors.shape[1])
        self.index.add(np.ascontiguousarray(item_vectors[1:], np.float32))

    def search(self, user_vector: np.ndarray, k: int, hidden: np.ndarray) -> Lists:
        """One user's best min(k, eligible) items, by the rules of `evaluation.ranking`."""
        total = self.index.ntotal
        visible = np.ones(total + 1, bool)
        visible[0] = visible[hidden] = False
        # One more than needed shows whether a tie runs across the cut.
        wanted = k + len(hidden) + 1
        while True:
            scores, rows = self.index.search(user_vector.reshape(1, -1), min(wanted, total))
            kept = visible[rows[0] + 1]
            items, scores = rows[0][kept] + 1, scores[0][kept]
            if wanted >= total or scores[k - 1] > scores[-1]:
                best = np.lexsort((items, -scores))[:k]
                return Lists(items[None, best], scores[None, best])
            wanted *= 4

    def save(self, path: Path) -> None:
        path.write_bytes(faiss.serialize_index(self.index).tobytes())
