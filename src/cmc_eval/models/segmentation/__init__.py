"""SegmentationProbe and its config."""
