"""Options, timing, reporting and threading utilities that import neither PyAV nor torch."""
