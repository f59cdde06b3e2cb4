"""Exports self-contained Spaces and publishes them to the Hugging Face Hub."""
