"""Ask dlib and MediaPipe, which run in `peers.py` under another interpreter, and remember their answers."""

import hashlib
import json
import os
import sqlite3
import subprocess
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from torchface.models.results import Faces
from torchface.points import ALL_70, CORE_13

WORKER = Path(__file__).with_name("peers.py")
RUNS = WORKER.parents[1] / "runs"
NAMES = {"dlib": ALL_70, "facemesh": CORE_13, "facemesh_tracking": CORE_13}


@cache
def _worker() -> subprocess.Popen[bytes]:
    if "TORCHFACE_PEERS" not in os.environ:
        raise SystemExit("Set TORCHFACE_PEERS to a Python that has dlib and MediaPipe; see docs/accuracy.md.")
    with (RUNS / "peers.log").open("wb") as log:
        command = [os.environ["TORCHFACE_PEERS"], str(WORKER)]
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log)


@cache
def _answers() -> sqlite3.Connection:
    RUNS.mkdir(exist_ok=True)
    # The worker's text is in the name, so that a change to it asks again.
    database = sqlite3.connect(RUNS / f"peers-{hashlib.sha1(WORKER.read_bytes()).hexdigest()[:8]}.sqlite")
    database.execute("PRAGMA synchronous = OFF")
    database.execute("CREATE TABLE IF NOT EXISTS answers (request BLOB PRIMARY KEY, reply BLOB)")
    return database


def _as_faces(found: list[dict[str, Any]], names: tuple[str, ...]) -> Faces:
    count = len(found)
    boxes = torch.tensor([face["box"] for face in found], dtype=torch.float32).reshape(count, 4)
    points = torch.tensor([face.get("points", []) for face in found]).reshape(count, len(names), 2)
    scores, sure = torch.tensor([face["score"] for face in found]), torch.ones(count, len(names))
    return Faces(boxes, scores, torch.zeros(count), torch.zeros(count).long(), points, sure, sure.bool(), names)


def ask_clip(peer: str, frames: Tensor, *, fresh: bool = False, **options: Any) -> tuple[list[Faces], float]:
    """A peer's faces in each of uint8 (T, C, H, W) `frames`, and its CPU seconds. Only a `fresh` time compares."""
    pixels = frames.expand(-1, 3, -1, -1).permute(0, 2, 3, 1).contiguous().numpy()
    request = json.dumps({"peer": peer, "options": options, "shape": pixels.shape}).encode() + b"\n" + pixels.tobytes()
    key, answers = hashlib.sha1(request).digest(), _answers()
    if not fresh and (known := answers.execute("SELECT reply FROM answers WHERE request = ?", [key]).fetchone()):
        line = known[0]
    else:
        worker = _worker()
        assert worker.stdin and worker.stdout
        try:
            worker.stdin.write(request)
            worker.stdin.flush()
            line = worker.stdout.readline()
        except BrokenPipeError:
            line = b""
        if not line:
            raise SystemExit(f"The peers' process ended; see {RUNS / 'peers.log'}.")
        with answers:
            answers.execute("REPLACE INTO answers VALUES (?, ?)", [key, line])
    reply = json.loads(line)
    return [_as_faces(found, NAMES.get(peer, ())) for found in reply["frames"]], reply["seconds"]


def ask(peer: str, image: Tensor, **options: Any) -> Faces:
    """A peer's faces in one uint8 (C, H, W) image. `peer` and `options` are those of `PEERS` in peers.py."""
    return ask_clip(peer, image[None], **options)[0][0]
