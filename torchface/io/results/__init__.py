"""The result files of `torchface detect`.

Whatever the format, each photo first becomes a line of a `Journal`. That is what a run resumes from, and what the
other formats are made of.
"""

from torchface.io.results.archive import FORMATS, Archive, digest
from torchface.io.results.formats import face_records

__all__ = ["FORMATS", "Archive", "digest", "face_records"]
