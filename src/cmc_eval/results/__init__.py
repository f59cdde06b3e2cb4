"""The record of a run, its intervals, comparisons and reports."""
