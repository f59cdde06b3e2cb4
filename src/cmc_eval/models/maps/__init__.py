"""What the probes on feature maps share: their heads and their model."""
