"""Reading, analyzing, encoding and writing media files."""
