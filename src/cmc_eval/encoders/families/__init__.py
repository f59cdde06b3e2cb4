"""An adapter for each library's networks."""
