"""Users' own training checkpoints: reading one, finding the encoder in it, and the settings that it shows."""
