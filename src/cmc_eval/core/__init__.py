"""Scores, their intervals, the record and its migrations, options and devices."""
