"""The arithmetic of the three metrics, their evaluate modules and Trainer hooks."""
