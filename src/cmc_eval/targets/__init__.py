"""What can be predicted, a file each."""
