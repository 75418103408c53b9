"""Training: one trainer, and a task and a sampler for each network type."""
