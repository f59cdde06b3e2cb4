"""Image-text retrieval and zero-shot classification."""
