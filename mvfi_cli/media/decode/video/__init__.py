"""Video files as a source."""
