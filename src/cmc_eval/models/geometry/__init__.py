"""DepthProbe and NormalsProbe."""
