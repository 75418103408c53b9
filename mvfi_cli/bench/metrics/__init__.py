"""The optional metrics of an interpolated frame."""
