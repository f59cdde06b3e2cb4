"""Several runs side by side, with their paired differences."""
