"""Detecting scene cuts and repeated frames."""
