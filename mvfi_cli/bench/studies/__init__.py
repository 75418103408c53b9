"""Reproductions of the training studies in the two papers."""
