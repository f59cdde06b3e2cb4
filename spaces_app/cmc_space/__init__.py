"""The pages of the Space: a module for each tab, and what they share."""
