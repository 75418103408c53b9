"""Training the flow networks."""
