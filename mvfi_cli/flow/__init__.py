"""Optical flow of images and videos, written as flow files, visualizations and flow videos."""
