"""Frozen encoders: one interface over the networks of every library, and over bare modules."""
