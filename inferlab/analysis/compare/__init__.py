"""Runs side by side, as pure functions of what was recorded."""
