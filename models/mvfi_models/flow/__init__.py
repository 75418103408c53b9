"""Optical flow: RAFT, FlowNet-S, error metrics and the color wheel."""
