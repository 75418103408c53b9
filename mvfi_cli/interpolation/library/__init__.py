"""Converting directories of videos into a mirrored tree."""
