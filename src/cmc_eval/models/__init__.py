"""The probes that runs save, as transformers models, and the Trainer for their heads."""
