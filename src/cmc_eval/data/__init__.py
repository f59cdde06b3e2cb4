"""Datasets: builders for the official sets, users' folders and Hub copies."""
