"""Readers of training and test data: footage, packs and the public datasets."""
