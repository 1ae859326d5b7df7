"""Faces, landmarks and contours in PyTorch."""
