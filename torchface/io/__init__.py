"""Images, video, labels, checkpoints and result files."""

from torchface.io.images import as_image, read_image, write_image

__all__ = ["as_image", "read_image", "write_image"]
