"""Probing labelled images and videos."""
