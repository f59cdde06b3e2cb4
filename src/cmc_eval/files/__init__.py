"""Reading and writing users' files. Nothing here imports torch or datasets."""
