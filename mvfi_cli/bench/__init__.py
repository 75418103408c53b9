"""Benchmarks and studies, and their tables and reports."""
