"""Recovering when each distinct picture of a source was captured. `stage.py` is the entry point.

Every decision depends only on a bounded window of frames, so it is the same in whichever segment it is made.
"""
