"""Frame interpolation datasets."""
