"""Every evaluation: read, group, split, extract, fit, choose on validation, score on test, record."""
