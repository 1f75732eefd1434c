"""Item embeddings in FAISS."""
