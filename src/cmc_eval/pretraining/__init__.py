"""Multiview contrastive pre-training."""
