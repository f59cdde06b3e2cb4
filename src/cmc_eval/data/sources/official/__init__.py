"""The official datasets, a file each, and what finds and reads their downloads."""
