"""Probing images with masks."""
