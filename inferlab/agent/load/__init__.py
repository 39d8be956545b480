"""Generating load and recording what came back."""
