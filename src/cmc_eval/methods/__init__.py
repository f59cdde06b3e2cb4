"""The protocols, a file each, and the solvers that they use. `base.py` says what a method is."""
