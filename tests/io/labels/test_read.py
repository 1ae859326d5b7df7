import json
import re
from math import nan

import pytest
import torch
from PIL import ExifTags, Image

from torchface.errors import InputError
from torchface.io.labels import read_boxes, read_labels
from torchface.points import ALL_70

SUFFIXES = [".json", ".jsonl", ".csv", ".xml"]
POINTS = torch.tensor([[[25.5, 20], [12, 21], [18, 30]], [[60, 20], [nan, nan], [55, 30]]])


def assert_is_the_set(labels):
    a, b = labels.photos
    assert labels.names == ("left_eye", "right_eye", "nose")
    assert (a.path.name, b.path.name) == ("a.jpg", "b.png") and a.path.is_file()
    assert a.boxes.tolist() == [[5, 6, 35, 46], [40, 6, 70, 46]]
    torch.testing.assert_close(a.points, POINTS, equal_nan=True)
    assert (a.ignore.tolist(), a.tags) == ([False, False], ((), ()))
    assert (b.boxes.shape, b.points.shape) == ((0, 4), (0, 3, 2))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_every_format_gives_the_same_set(write, suffix):
    path = write(suffix)
    assert_is_the_set(read_labels(path))
    assert_is_the_set(read_labels(path.parent))
    assert_is_the_set(read_labels(write(suffix, "\n" if suffix != ".json" else " ", "\r\n", encoding="utf-8-sig")))
    assert_is_the_set(read_labels(write(suffix, "a.jpg", ".\\\\a.jpg")))


SAVED_AS = {
    "semicolons": lambda text: text.replace(",", ";"),
    "decimal commas": lambda text: text.replace(",", ";").replace("25.5", "25,500"),
    "tabs": lambda text: text.replace(",", "\t"),
    "spaces after commas": lambda text: text.replace(",", ", "),
    "quoted": lambda text: re.sub(r"[^,\n]+", r'"\g<0>"', text),
    "old Mac line ends": lambda text: text.replace("\n", "\r"),
    "upper case": lambda text: text.split("\n")[0].upper().replace("_", " ") + text[text.index("\n") :],
    "empty rows": lambda text: text.replace("\n", "\n\n,,,\n"),
    "a title": lambda text: 'sep=,\n"Image labels, 2020\n\n' + text,
    "an index column": lambda text: "," + text.rstrip().replace("\n", "\n7,"),
    "trailing separators": lambda text: text.replace("\n", ",,\n"),
    "NA": lambda text: text.replace("20,,,", "20,NA,NaN,"),
    "minus one": lambda text: text.replace("20,,,", "20,-1,-1,"),
    "a short row for no face": lambda text: text.replace("b.png,,,,,,,,,,", "b.png"),
    "a repeated header": lambda text: text + text.split("\n")[0],
}


@pytest.mark.parametrize("change", SAVED_AS)
def test_csv_as_people_save_it(folder, texts, change):
    (folder / "a.CSV").write_bytes(SAVED_AS[change](texts[".csv"]).encode("utf-8-sig"))
    assert_is_the_set(read_labels(folder / "a.CSV"))


@pytest.mark.parametrize(
    ("suffix", "old", "new", "message"),
    [
        (".csv", "b.png", "c.png", r"line 4: .*c\.png: No such file"),
        (".csv", "b.png", "a.csv", r"line 4: .*not an image"),
        (".csv", "25.5", "abc", "line 2: left_eye_x: 'abc' is not a number"),
        (".csv", "25.5", "inf", "line 2: .*not a number"),
        (".csv", "25.5", "25,5", "line 2: the row has 12 cells"),
        (".csv", ",18,30", "", "line 2: the row has 9 cells"),
        (".csv", "25.5", '"1,025"', "line 2: .*ambiguous"),
        (".csv", "60,20", '"60,5",20', "line 3: .*ambiguous"),
        (".csv", "25.5", "", "line 2: the point left_eye has only one of x and y"),
        (".csv", "5,6,35", "35,6,5", "line 2: .*inverted"),
        (".csv", "5,6,35", "5,6,5", "line 2: .*empty"),
        (".csv", "5,6,35", "5,6,", "line 2: .*a number is missing"),
        (".csv", "40,6,70", "400,6,700", "line 3: .*outside the 80×60 image"),
        (".csv", "nose_y", "note", "line 1: the column nose_y is missing"),
        (".csv", "nose_y", "nose_x", "line 1: two columns are named nose_x"),
        (".csv", "image", "file", "no header with the column image"),
        (".json", "18, 30, 1", "18, 30", "annotation 1: .*must have 9 numbers, not 8"),
        (".json", "25.5", '"left"', "annotation 1: .*not a number"),
        (".json", '"image_id": 1', '"image_id": 9', "annotation 1: no image has the id 9"),
        (".json", '"id": 2', '"id": 1', "image 2: a second image"),
        (".json", '"width": 80', '"width": 160', "image 1: .*resized"),
        (".json", '"nose"', '"Left Eye"', "two points are named left_eye"),
        (".json", "}]}", "", "not valid JSON.*line 1"),
        (".jsonl", '"version": 1', '"version": 2', "line 1: format version 2"),
        (".jsonl", "[18, 30]", "[18]", r"line 1, face 1: the point nose must be \[x, y\]"),
        (".jsonl", "[]}", "[", "line 2: not valid JSON"),
        (".xml", "x='55'", "x='5 5'", "image 1, box 2: .*not a number"),
        (".xml", "</images>", "", "not valid XML.*line"),
        (".xml", "<dataset>", "<!DOCTYPE d [<!ENTITY e 'a'>]><dataset>", "entities"),
        (".xml", "<dataset>", "<!DOCTYPE d [<!ENTITY e SYSTEM 'b.png'>]><dataset>", "entities"),
        (".pts", "n_points: 3", "n_points: 68", "n_points is 68, but 3 points follow"),
        (".pts", "13 22", "13 x", "line 5: 'x' is not a number"),
        (".pts", "}", "", "not a whole"),
    ],
)
def test_errors_name_the_file_the_row_and_the_cause(write, suffix, old, new, message):
    with pytest.raises(InputError, match=rf"a\{suffix}\b.*{message}"):
        read_labels(write(suffix, old, new))


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_another_encoding_is_named(write, folder, encoding):
    (folder / "b.png").rename(folder / "é.png")
    with pytest.raises(InputError, match=r"save .* as UTF-8"):
        read_labels(write(".csv", "b.png", "é.png", encoding=encoding))


def test_empty_sets_and_unknown_files(folder):
    with pytest.raises(InputError, match="no labels in it"):
        read_labels(folder)
    cases = {
        "x.csv": ("image,a_x,a_y\n", "no labelled photos"),
        "x.json": ('{"images": [], "annotations": []}', "no labelled photos"),
        "x.jsonl": ("", "no labelled photos"),
        "x.xlsx": ("", "name ends in"),
        "unit.csv": ("image,a_x,a_y,b_x,b_y\na.jpg,0.2,0.3,0.6,0.4", "must be in pixels"),
        "one.csv": ("image,a_x,a_y,b_x,b_y\na.jpg,20,30,,", "a box, or two different points"),
    }
    for name, (text, message) in cases.items():
        (folder / name).write_text(text)
        with pytest.raises(InputError, match=message):
            read_labels(folder / name)
    with pytest.raises(InputError, match="several label files"):
        read_labels(folder)
    with pytest.raises(InputError, match="no such file"):
        read_labels(folder / "absent.csv")


@pytest.mark.parametrize("suffix", [".json", ".jsonl", ".xml"])
def test_a_stated_size_must_fit_the_upright_image(write, folder, suffix):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (60, 80)).save(folder / "a.jpg", exif=exif)
    assert_is_the_set(read_labels(write(suffix)))
    Image.new("RGB", (80, 60)).save(folder / "a.jpg", exif=exif)
    with pytest.raises(InputError, match=r"60×80.*80×60.*EXIF"):
        read_labels(write(suffix))


def test_pts_counts_from_one_and_its_box_comes_from_the_points(write, folder, texts):
    (photo,) = read_labels(write(".pts")).photos
    assert torch.equal(photo.points, POINTS[:1])
    assert photo.boxes.tolist() == [[12, 20, 25.5, 30]]
    for name in ("a_2.pts", "a.jpg.3.pts", "b.PTS"):
        (folder / name).write_text(texts[".pts"])
    assert [(photo.path.name, len(photo.boxes)) for photo in read_labels(folder).photos] == [("a.jpg", 3), ("b.png", 1)]
    (folder / "b.PTS").write_text("{\n1 2\n3 4\n}")
    with pytest.raises(InputError, match=r"b\.PTS: 2 points, but .* has 3"):
        read_labels(folder)


def test_pts_needs_exactly_one_image(write, folder):
    (folder / "b.png").rename(folder / "a.png")
    with pytest.raises(InputError, match=r"could belong to a\.jpg or to a\.png"):
        read_labels(write(".pts"))
    with pytest.raises(InputError, match="no image named c"):
        read_labels(write(".pts").rename(folder / "c.pts"))


@pytest.mark.parametrize("count", [5, 68, 70])
def test_numbered_points_are_ordered_and_68_or_70_get_names(folder, count):
    order = sorted(range(count), key=str)
    parts = "".join(f"<part name='{k:02}' x='{k + 2}' y='9'/>" for k in order)
    coco = {"images": [{"id": 1, "file_name": "a.jpg"}], "annotations": [{"image_id": 1, "keypoints": []}]}
    coco["annotations"][0]["keypoints"] = [value for k in range(count) for value in (k + 2, 9, 2)]
    box = "<box top='0' left='0' width='75' height='20'>"
    files = {
        "a.xml": f"<dataset><images><image file='a.jpg'>{box}{parts}</box></image></images></dataset>",
        "a.pts": "{\n" + "".join(f"{k + 3} 10\n" for k in range(count)) + "}",
        "a.csv": f"image,{','.join(f'{k}_x,{k}_y' for k in order)}\na.jpg,{','.join(f'{k + 2},9' for k in order)}",
        "a.json": json.dumps(coco),
    }
    for name, text in files.items():
        (folder / name).write_text(text)
        labels = read_labels(folder / name)
        assert labels.names == (ALL_70[:count] if count > 5 else ("0", "1", "2", "3", "4"))
        assert labels.photos[0].points[0, :, 0].tolist() == list(range(2, count + 2))


def test_coco_boxes_alone_with_crowds_and_attributes(folder, texts):
    coco = json.loads(texts[".json"]) | {"categories": [{"id": 1, "name": "face"}, {"id": 2, "name": "car"}]}
    for annotation, tags in zip(coco["annotations"], (["frontal"], {"blur": True, "mask": False}), strict=True):
        annotation.update(keypoints=None, attributes=tags, iscrowd=int("blur" in tags))
    (folder / "a.json").write_text(json.dumps(coco))
    labels = read_labels(folder)
    a = labels.photos[0]
    assert (labels.names, a.points.shape) == ((), (2, 0, 2))
    assert (a.ignore.tolist(), a.tags) == ([False, True], (("frontal",), ("blur",)))
    coco["annotations"][1]["category_id"] = 2
    (folder / "a.json").write_text(json.dumps(coco))
    with pytest.raises(InputError, match=r"several kinds of object \(face, car\)"):
        read_labels(folder)


def test_images_in_another_folder(write, folder):
    (folder / "images").mkdir()
    for name in ("a.jpg", "b.png"):
        (folder / name).rename(folder / "images" / name)
    assert_is_the_set(read_labels(write(".json")))
    assert_is_the_set(read_labels(write(".json"), images=(folder / "images").rename(folder / "val")))


def test_boxes_can_be_read_though_a_photo_cannot(write, folder):
    (folder / "b.png").write_text("damaged")
    boxes = read_boxes(write(".csv"))
    assert {path.name: len(photo.boxes) for path, photo in boxes.items()} == {"a.jpg": 2, "b.png": 0}


@pytest.mark.parametrize("suffix", [*SUFFIXES, ".pts"])
def test_a_file_over_the_size_limit_is_refused_unread(write, suffix):
    with (path := write(suffix)).open("r+b") as file:
        file.truncate(2**32 + 1)  # Sparse: it takes no room.
    with pytest.raises(InputError, match="bytes is over the limit"):
        read_labels(path)


def test_too_many_objects_or_points(folder):
    (folder / "a.csv").write_text("image,x1,y1,x2,y2\n" + "a.jpg,1,1,9,9\n" * 10_001)
    with pytest.raises(InputError, match="line 10002: over the limit of 10,000 objects"):
        read_labels(folder)
    (folder / "a.csv").write_text("image," + ",".join(f"{k}_x,{k}_y" for k in range(2001)))
    with pytest.raises(InputError, match="2,001 points is over the limit"):
        read_labels(folder)


def test_real_sets(data):
    labels = read_labels(data / "imm")
    assert (len(labels.photos), labels.names) == (120, ALL_70)
    assert labels.photos[0].points.isfinite().all(2).sum() == 10
    assert not any(len(photo.boxes) for photo in read_labels(data / "no-faces").photos)
