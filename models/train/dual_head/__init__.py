"""Makes the built-in dual-head model."""
