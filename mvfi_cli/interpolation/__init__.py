"""Interpolation jobs: from an input file to an output file."""
