"""Planning, storing and publishing an output."""
