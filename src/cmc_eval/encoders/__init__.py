"""Frozen encoders: one interface over transformers, timm, CMC and bare modules."""
