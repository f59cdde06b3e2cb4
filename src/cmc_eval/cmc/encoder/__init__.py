"""The networks of Contrastive Multiview Coding, and the import of its authors' checkpoints."""
