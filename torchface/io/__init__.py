"""Images, video, labels, checkpoints and result files."""
