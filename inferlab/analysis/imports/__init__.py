"""Readers of other load generators' results. They touch no file."""
