"""Timing of networks and of complete commands."""
