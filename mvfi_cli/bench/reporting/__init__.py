"""Benchmark results and their output formats."""
