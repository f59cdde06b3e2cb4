"""The cmc-eval command."""
