"""Muxing the video with the input's other streams."""
