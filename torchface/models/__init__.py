"""Models of faces, and their results."""
