"""Optical flow datasets."""
