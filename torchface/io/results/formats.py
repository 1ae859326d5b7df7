"""Faces as records, and records as CSV, COCO and .pts."""

import csv
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, TextIO

from torch import Tensor

from torchface.io.labels.jsonl import VERSION
from torchface.io.labels.table import BOX
from torchface.io.results.journal import Record

if TYPE_CHECKING:
    from torchface.models.results import Faces

Records = Callable[[], Iterable[Record]]
"""Gives a new pass over the photos' records on each call."""


def face_records(faces: "Faces") -> list[Record]:
    """Each face in plain numbers, to a hundredth of a pixel."""

    def rounded(values: Tensor, decimals: int) -> list:
        return (values.detach().cpu().numpy().astype(float).round(decimals) + 0.0).tolist()  # No -0.0.

    columns = {
        "box": rounded(faces.boxes, 2),
        "score": rounded(faces.scores, 4),
        "roll": rounded(faces.roll, 2),
        "points": [dict(zip(faces.names, points, strict=True)) for points in rounded(faces.points, 2)],
        "confidence": rounded(faces.confidence, 3),
        "inliers": faces.inliers.tolist(),
    }
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def write_csv(file: TextIO, records: Records, names: Sequence[str]) -> None:
    """A row a face. A photo with no face has one row, with nothing after `error`."""
    header = ["image", "image_width", "image_height", "error", *BOX, "score", "roll"]
    header += [f"{name}_{axis}" for name in names for axis in "xy"]
    header += [f"{name}_{kind}" for kind in ("confidence", "inlier") for name in names]
    writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow([_as_text(name) for name in header])
    for record in records():
        # "./" keeps a spreadsheet from taking a name for a formula, and still names the same file.
        image = (
            record["image"] if record["image"][0].isalnum() or record["image"][0] in "./" else f"./{record['image']}"
        )
        photo = [image, record.get("width"), record.get("height"), _as_text(record.get("error", ""))]
        for face in record["faces"]:
            points = [value for point in face["points"].values() for value in point]
            marks = [*face["confidence"], *map(int, face["inliers"])]
            writer.writerow([*photo, *face["box"], face["score"], face["roll"], *points, *marks])
        if not record["faces"]:
            writer.writerow(photo + [None] * (len(header) - len(photo)))


def _as_text(text: str) -> str:
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text


def write_coco(file: TextIO, records: Records, names: Sequence[str]) -> None:
    """COCO keypoints, an item a line. Photos that could not be read are in an extra list, `unreadable`."""

    def readable() -> Iterator[tuple[int, Record]]:
        return enumerate((record for record in records() if "error" not in record), 1)

    faces = ((image, face) for image, record in readable() for face in record["faces"])
    sections = {
        "categories": [{"id": 1, "name": "face", "supercategory": "face", "keypoints": list(names), "skeleton": []}],
        "images": (
            {"id": image, "file_name": record["image"], "width": record["width"], "height": record["height"]}
            for image, record in readable()
        ),
        "annotations": (_annotation(number, *pair) for number, pair in enumerate(faces, 1)),
        "unreadable": ({"file_name": r["image"], "error": r["error"]} for r in records() if "error" in r),
    }
    info = {"description": "Model-labelled by torchface detect", "version": str(VERSION)}
    file.write(f'{{"info": {json.dumps(info)}, "licenses": []')
    for key, items in sections.items():
        file.write(f',\n"{key}": [')
        file.writelines(f"{',' if row else ''}\n{json.dumps(item)}" for row, item in enumerate(items))
        file.write("\n]")
    file.write("}\n")


def _annotation(number: int, image: int, face: Record) -> Record:
    x1, y1, x2, y2 = face["box"]
    points = zip(face["points"].values(), face["inliers"], strict=True)
    return {
        "id": number,
        "image_id": image,
        "category_id": 1,
        "bbox": [x1, y1, round(x2 - x1, 2), round(y2 - y1, 2)],
        "area": round((x2 - x1) * (y2 - y1), 2),
        "iscrowd": 0,
        "keypoints": [value for point, seen in points for value in (*point, 2 if seen else 1)],
        "num_keypoints": len(face["points"]),
        **{key: face[key] for key in ("score", "roll", "confidence")},
    }


def pts_text(face: Record) -> str:
    """One face as iBUG's .pts, whose coordinates count from 1."""
    rows = "".join(f"{x + 1:.2f} {y + 1:.2f}\n" for x, y in face["points"].values())
    return f"version: 1\nn_points: {len(face['points'])}\n{{\n{rows}}}\n"
