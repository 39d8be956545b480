"""Pure functions from records and observations to statistics and findings."""
