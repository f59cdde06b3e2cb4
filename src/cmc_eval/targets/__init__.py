"""What can be predicted, a file each. `base.py` says what a target is."""
