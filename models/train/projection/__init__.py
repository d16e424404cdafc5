"""Makes projection models: the built-in one, and one from your own stereo calls."""
