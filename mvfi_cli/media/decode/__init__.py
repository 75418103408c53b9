"""Opening an input and decoding it into timed frames."""
