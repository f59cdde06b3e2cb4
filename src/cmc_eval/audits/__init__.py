"""Which items of a dataset to distrust, by an encoder's features: near-duplicates and suspect labels."""
