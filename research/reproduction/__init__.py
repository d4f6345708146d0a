"""Reproductions of the two papers' experiments, compared with the published values."""
