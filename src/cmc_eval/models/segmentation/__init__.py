"""SegmentationProbe: its heads, its inputs and the model."""
