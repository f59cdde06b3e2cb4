"""Contrastive Multiview Coding: its views, its networks and its pre-training."""
