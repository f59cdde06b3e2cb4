"""Scores predictions that users saved to files."""
