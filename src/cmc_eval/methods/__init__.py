"""The ways to fit, a file each, with the solver beside them. None is ever given a test item's answer."""
