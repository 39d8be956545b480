"""Tests that spend real money. Each is skipped unless its variable is set."""
