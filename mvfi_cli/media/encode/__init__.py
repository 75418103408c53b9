"""Selecting and running the video encoder."""
