"""A run in words, tables, charts and one page."""
