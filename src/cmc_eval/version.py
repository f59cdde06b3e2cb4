"""The release. It is part of every cache's key."""

__version__ = "0.4.0"
