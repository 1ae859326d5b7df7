"""One small set, written in every format: two faces in a.jpg, of which one lacks a point, and none in b.png."""

import json

import pytest
from PIL import Image

NAMES = ["left_eye", "right_eye", "nose"]
COCO = {
    "images": [
        {"id": 1, "file_name": "a.jpg", "width": 80, "height": 60},
        {"id": 2, "file_name": "b.png", "width": 80, "height": 60},
    ],
    "annotations": [
        {"image_id": 1, "category_id": 1, "bbox": [5, 6, 30, 40], "keypoints": [25.5, 20, 2, 12, 21, 2, 18, 30, 1]},
        {"image_id": 1, "category_id": 1, "bbox": [40, 6, 30, 40], "keypoints": [60, 20, 2, 0, 0, 0, 55, 30, 2]},
    ],
    "categories": [{"id": 1, "name": "face", "keypoints": NAMES}],
}
FACES = [
    {"box": [5, 6, 35, 46], "points": {"left_eye": [25.5, 20], "right_eye": [12, 21], "nose": [18, 30]}},
    {"box": [40, 6, 70, 46], "points": {"left_eye": [60, 20], "right_eye": None, "nose": [55, 30]}},
]
TEXTS = {
    ".json": json.dumps(COCO),
    ".jsonl": "".join(
        json.dumps({"version": 1, "image": image, "width": 80, "height": 60, "faces": faces}) + "\n"
        for image, faces in (("a.jpg", FACES), ("b.png", []))
    ),
    ".csv": """image,x1,y1,x2,y2,left_eye_x,left_eye_y,right_eye_x,right_eye_y,nose_x,nose_y
a.jpg,5,6,35,46,25.5,20,12,21,18,30
a.jpg,40,6,70,46,60,20,,,55,30
b.png,,,,,,,,,,
""",
    ".xml": """<?xml version='1.0' encoding='ISO-8859-1'?>
<dataset><images>
<image file='a.jpg' width='80' height='60'>
<box top='6' left='5' width='30' height='40'>
<part name='left_eye' x='25.5' y='20'/><part name='right_eye' x='12' y='21'/><part name='nose' x='18' y='30'/></box>
<box top='6' left='40' width='30' height='40'>
<part name='nose' x='55' y='30'/><part name='left_eye' x='60' y='20'/></box>
</image>
<image file='b.png'/>
</images></dataset>
""",
    ".pts": "version: 1\nn_points: 3\n{\n26.5 21\n13 22\n19 31\n}\n",
}


def add_images(folder):
    for name in ("a.jpg", "b.png"):
        Image.new("RGB", (80, 60)).save(folder / name)
    return folder


@pytest.fixture(scope="session")
def texts():
    return TEXTS


@pytest.fixture
def folder(tmp_path):
    return add_images(tmp_path)


@pytest.fixture(scope="session")
def shared_folder(tmp_path_factory):
    return add_images(tmp_path_factory.mktemp("labels"))


@pytest.fixture
def write(folder):
    """Write the set in one format, after replacing each `old` by `new`."""

    def write(suffix, old="", new="", *, encoding="utf-8"):
        assert old in TEXTS[suffix]
        path = folder / f"a{suffix}"
        path.write_bytes(TEXTS[suffix].replace(old, new).encode(encoding))
        return path

    return write
