"""Conversion between a frame's planes and the network's RGBA."""
