"""Images and image sequences as a source."""
