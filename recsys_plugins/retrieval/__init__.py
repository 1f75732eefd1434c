"""Item embeddings in FAISS, and the bundle that a service loads."""
