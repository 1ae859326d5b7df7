"""Whole jobs done by the peers, under the interpreter in TORCHFACE_PEERS: `peer_jobs.py JOB FOLDER`.

A job reads what it needs from FOLDER and prints its answer as JSON.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np


def lmeds(folder: Path) -> dict[str, Any]:
    import cv2

    cv2.setNumThreads(1)
    source, target = np.load(folder / "source.npy"), np.load(folder / "target.npy")
    times = []
    for _ in range(9):
        start = time.process_time()
        fits = [cv2.estimateAffinePartial2D(*pair, method=cv2.LMEDS)[0] for pair in zip(source, target, strict=True)]
        times.append(time.process_time() - start)
    return {"seconds": float(np.median(times)), "matrices": np.stack(fits).tolist()}


def mediapipe_loop(folder: Path) -> dict[str, Any]:
    """What a MediaPipe user would write for a folder of photos, without saving anything."""
    import cv2
    from mediapipe import solutions

    mesh = solutions.face_mesh.FaceMesh(static_image_mode=True, refine_landmarks=True)
    found = (mesh.process(cv2.cvtColor(cv2.imread(str(path)), cv2.COLOR_BGR2RGB)) for path in folder.glob("*.jpg"))
    return {"faces": sum(len(each.multi_face_landmarks or ()) for each in found)}


def dlib_training(folder: Path) -> dict[str, Any]:
    """Train on train.xml with the default options, and answer for the boxes in test.json."""
    import dlib

    options, start = dlib.shape_predictor_training_options(), time.perf_counter()
    options.num_threads = 2
    dlib.train_shape_predictor(str(folder / "train.xml"), str(folder / "dlib.dat"), options)
    seconds, predict = time.perf_counter() - start, dlib.shape_predictor(str(folder / "dlib.dat"))
    shapes = (
        predict(dlib.load_rgb_image(path), dlib.rectangle(*map(round, box)))
        for path, box in json.loads((folder / "test.json").read_text())
    )
    return {"seconds": seconds, "points": [[[part.x, part.y] for part in shape.parts()] for shape in shapes]}


def sklvq_fit(folder: Path) -> dict[str, Any]:
    from sklvq import GLVQ

    np.int = int  # sklvq still uses the name
    data, times = np.load(folder / "problem.npz"), []
    for _ in range(3):
        solver = {"max_runs": 10, "batch_size": 128, "step_size": 0.01}
        counts = np.full(data["labels"].max() + 1, int(data["per_class"]))
        model = GLVQ(prototype_n_per_class=counts, solver_params=solver, activation_params={"beta": 5}, random_state=0)
        start = time.process_time()
        model.fit(data["x"], data["labels"])
        times.append(time.process_time() - start)
    return {"seconds": float(np.median(times)), "predicted": model.predict(data["test"]).tolist()}


if __name__ == "__main__":
    job = {job.__name__: job for job in (lmeds, mediapipe_loop, dlib_training, sklvq_fit)}[sys.argv[1]]
    print(json.dumps(job(Path(sys.argv[2]))))
