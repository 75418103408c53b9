"""The output directory of a run: its checkpoint, weights and lock, and resuming from them."""
