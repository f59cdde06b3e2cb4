"""Each option, declared once. Flags, suite keys, keywords and their checks all follow from the declaration."""
