"""Training MVFI-Net."""
