"""Answer requests with dlib and MediaPipe. `peer_client.py` starts this with the interpreter in TORCHFACE_PEERS.

MediaPipe needs NumPy 1, so this file runs in an environment of its own and imports neither torch nor torchface. A
request is a line of JSON, `{"peer", "options", "shape"}`, and then uint8 RGB frames of that (T, H, W, 3) shape. The
reply is a line of JSON: each frame's faces, and the CPU seconds that they took.
"""

import json
import os
import sys
import time
from collections.abc import Callable
from functools import cache
from typing import Any

import dlib  # type: ignore[import-not-found]
import numpy as np
from mediapipe import solutions  # type: ignore[import-not-found]

Face = dict[str, Any]
Peer = Callable[[np.ndarray], list[Face]]

DLIB_MODEL = os.environ.get("TORCHFACE_DLIB_MODEL", "/usr/share/dlib/shape_predictor_68_face_landmarks.dat")
MESH_CORE = [33, 133, 362, 263, 468, 473, 98, 2, 327, 61, 0, 291, 17]  # In the order of torchface.points.CORE_13.
EYELIDS = [[37, 38, 40, 41], [43, 44, 46, 47]]

hog = cache(dlib.get_frontal_face_detector)
predictor = cache(lambda: dlib.shape_predictor(DLIB_MODEL))


def dlib_detector(upsample: int = 0, threshold: float = 0.0) -> Peer:
    detector = hog()

    def run(image: np.ndarray) -> list[Face]:
        boxes, scores, _ = detector.run(image, upsample, threshold)
        corners = [[box.left(), box.top(), box.right(), box.bottom()] for box in boxes]
        return [{"box": box, "score": score} for box, score in zip(corners, scores, strict=True)]

    return run


def dlib_landmarks(upsample: int = 0, boxes: list[list[float]] | None = None) -> Peer:
    """The 68 points, and each pupil as the mean of its four eyelid points."""
    detect, predict = dlib_detector(upsample), predictor()

    def run(image: np.ndarray) -> list[Face]:
        faces: list[Face] = detect(image) if boxes is None else [{"box": box, "score": 1.0} for box in boxes]
        for face in faces:
            shape = predict(image, dlib.rectangle(*map(round, face["box"])))
            points = np.array([[part.x, part.y] for part in shape.parts()], dtype=float)
            face["points"] = np.concatenate([points, points[EYELIDS].mean(1)]).tolist()
        return faces

    return run


@cache
def blazeface(full_range: bool = False, threshold: float = 0.5) -> Peer:
    model = solutions.face_detection.FaceDetection(threshold, model_selection=int(full_range))

    def run(image: np.ndarray) -> list[Face]:
        faces = []
        for found in model.process(image).detections or []:
            box = found.location_data.relative_bounding_box
            corners = np.array([[box.xmin, box.ymin], [box.xmin + box.width, box.ymin + box.height]])
            faces.append({"box": (corners * image.shape[1::-1] - 0.5).flatten().tolist(), "score": found.score[0]})
        return faces

    return run


def facemesh(static: bool, faces: int = 1) -> Peer:
    model = solutions.face_mesh.FaceMesh(static_image_mode=static, max_num_faces=faces, refine_landmarks=True)
    model.process(np.zeros((64, 64, 3), np.uint8))  # The graph starts on its first frame, which is not to be timed.

    def run(image: np.ndarray) -> list[Face]:
        answers = []
        for mesh in model.process(image).multi_face_landmarks or []:
            points = np.array([[mesh.landmark[i].x, mesh.landmark[i].y] for i in MESH_CORE]) * image.shape[1::-1] - 0.5
            answers.append({"box": [*points.min(0), *points.max(0)], "score": 1.0, "points": points.tolist()})
        return answers

    return run


PEERS: dict[str, Callable[..., Peer]] = {
    "dlib": dlib_landmarks,
    "dlib_detector": dlib_detector,
    "blazeface": blazeface,
    "facemesh": cache(lambda faces: facemesh(True, faces)),
    "facemesh_tracking": lambda faces: facemesh(False, faces),
}


def main() -> None:
    for line in sys.stdin.buffer:
        request = json.loads(line)
        pixels = bytearray(sys.stdin.buffer.read(int(np.prod(request["shape"]))))
        peer = PEERS[request["peer"]](**request["options"])
        start = time.process_time()
        frames = [peer(frame) for frame in np.frombuffer(pixels, np.uint8).reshape(request["shape"])]
        print(json.dumps({"frames": frames, "seconds": time.process_time() - start}), flush=True)


if __name__ == "__main__":
    main()
