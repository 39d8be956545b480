"""Charts and documents, made from results."""
