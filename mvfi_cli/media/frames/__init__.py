"""The PyAV boundary, pixel layouts and stream properties."""
