"""Installing, starting and supervising an engine."""
