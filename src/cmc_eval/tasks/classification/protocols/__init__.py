"""The classification protocols. None of them is ever given a test item."""
