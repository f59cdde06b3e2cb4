"""The ways in which users lay out folders, a file each."""
