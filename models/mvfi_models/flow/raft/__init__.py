"""RAFT (Teed and Deng, 2020)."""
