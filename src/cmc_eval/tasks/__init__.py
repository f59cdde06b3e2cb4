"""Whole evaluations, from an encoder and a dataset to a Result."""
