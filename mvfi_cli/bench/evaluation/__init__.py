"""Evaluation of models on test sets and video clips."""
