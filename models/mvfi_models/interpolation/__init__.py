"""MVFI-Net and its sub-networks."""
