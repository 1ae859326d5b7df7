import csv
import json
import resource
import signal

import pytest
import torch
from PIL import Image

from torchface.errors import InputError
from torchface.io.labels import read_labels
from torchface.io.results import FORMATS, Archive, face_records
from torchface.io.walk import Photos
from torchface.models.results import Faces

NAMES = ("left", "right", "=tip")
FACES = Faces(
    boxes=torch.tensor([[5.0, 6, 35, 46], [-3, 6, 70.25, 46]]),
    scores=torch.tensor([0.9, 0.8]),
    roll=torch.tensor([3.0, -170]),
    image_index=torch.zeros(2).long(),
    points=torch.tensor([[[25.5, 20], [12, 21], [18, 30]], [[60.123, 20], [-2.5, 0], [55, 30]]]),
    confidence=torch.full((2, 3), 0.5),
    inliers=torch.tensor([[True, True, False], [True, True, True]]),
    names=NAMES,
)
COUNTS = {"=1+1.jpg": 1, "a.jpg": 2, "a.png": 1, "none.jpg": 0, 'x/ a,;"\né\udcff.jpg': 1, "x/a.jpg": 1}
OUTPUTS = {"jsonl": "out.jsonl", "csv": "out.csv", "coco": "out.json", "pts": "out"}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "x").mkdir()
    for name in COUNTS:
        Image.new("L", (80, 60)).save(tmp_path / name)
    (tmp_path / "bad.jpg").touch()
    return tmp_path


def run(folder, kind, *, settings=None, overwrite=False, stop=None, output=None):
    """Do as the command does, with fixed faces. Returns the names of the photos that were not done already."""
    archive = Archive(output or folder / OUTPUTS[kind], kind, settings or {"model": "a"}, folder)
    with archive.writing(overwrite):
        archive.resume()
        todo = [source for source in Photos([folder]) if archive.done(source) is None][:stop]
        for source in todo:
            if source.path.stat().st_size:
                archive.add(source, 80, 60, face_records(FACES[: COUNTS.get(source.name, 1)]))
            else:
                archive.add_error(source, f"{source.path}: the file is empty")
        if stop is None:
            archive.finish(NAMES)
    return [source.name for source in todo]


def counts(folder, kind):
    return {str(p.path.relative_to(folder)): len(p.boxes) for p in read_labels(folder / OUTPUTS[kind]).photos}


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize("place", [".", "results/today"])
def test_read_labels_reads_what_is_written(folder, kind, place):
    run(folder, kind, output=(output := folder / place / OUTPUTS[kind]))
    labels = read_labels(output)
    assert labels.names == NAMES
    assert {str(photo.path.relative_to(folder)): len(photo.boxes) for photo in labels.photos} == COUNTS
    for photo in labels.photos:
        expected = FACES[: len(photo.boxes)]
        torch.testing.assert_close(photo.points, expected.points, atol=0.006, rtol=0)
        if kind != "pts" and len(expected):
            assert torch.equal(photo.boxes, expected.boxes) and torch.equal(photo.roll, expected.roll)
    record = output / "pts-index.jsonl" if kind == "pts" else output
    assert b"bad.jpg" in record.read_bytes() and b"the file is empty" in record.read_bytes()


def test_no_csv_cell_is_a_formula(folder):
    run(folder, "csv")
    with (folder / "out.csv").open(newline="", errors="surrogateescape") as file:
        rows = list(csv.reader(file, quoting=csv.QUOTE_NONNUMERIC))
    assert rows[1][0] == "./=1+1.jpg" and len({len(row) for row in rows}) == 1
    assert not any(cell.startswith(tuple("=+-@")) for row in rows for cell in row if isinstance(cell, str))


@pytest.mark.parametrize("kind", FORMATS)
def test_a_stopped_run_resumes_and_failures_are_tried_again(folder, kind):
    first = run(folder, kind, stop=2)
    assert sorted(first + run(folder, kind)) == sorted([*COUNTS, "bad.jpg"])
    assert run(folder, kind) == ["bad.jpg"]
    assert counts(folder, kind) == COUNTS
    Image.new("L", (80, 60)).save(folder / "bad.jpg")
    assert run(folder, kind) == ["bad.jpg"]
    assert counts(folder, kind) == COUNTS | {"bad.jpg": 1}
    assert run(folder, kind) == []


def test_a_kill_at_any_byte_loses_and_repeats_nothing(folder):
    run(folder, "jsonl")
    whole = (path := folder / "out.jsonl").read_bytes()
    line = whole.index(b"\n")
    for cut in [*range(14), *range(line - 2, line + 14), *range(line, len(whole), 97)]:
        path.write_bytes(whole[:cut])
        run(folder, "jsonl")
        assert sorted(path.read_bytes().splitlines()) == sorted(whole.splitlines())


def test_shards_that_a_kill_left_are_taken_in_once(folder):
    run(folder, "jsonl")
    lines = (path := folder / "out.jsonl").read_bytes().splitlines(keepends=True)
    path.write_bytes(b"".join(lines[:2]) + lines[2][:50])
    (folder / ".out.jsonl.shard-3").write_bytes(b"".join(lines[1:]) + b'{"ver')
    assert run(folder, "jsonl") == ["bad.jpg"]
    assert sorted(path.read_bytes().splitlines(keepends=True)) == sorted(lines)
    assert not list(folder.glob(".*"))


@pytest.mark.parametrize("kind", FORMATS)
def test_a_changed_photo_is_done_again(folder, kind, monkeypatch):
    run(folder, kind)
    Image.effect_noise((80, 60), 50).save(folder / "a.jpg")
    monkeypatch.setitem(COUNTS, "a.jpg", 1)
    assert run(folder, kind) == ["a.jpg", "bad.jpg"]
    assert counts(folder, kind) == COUNTS


@pytest.mark.parametrize("kind", FORMATS)
def test_other_settings_are_never_mixed_in(folder, kind):
    run(folder, kind, stop=3)
    with pytest.raises(InputError, match=r"other settings \(model\).*--overwrite"):
        run(folder, kind, settings={"model": "b"})
    (folder / "a.jpg").unlink()
    assert len(run(folder, kind, settings={"model": "b"}, overwrite=True)) == len(COUNTS)
    assert "a.jpg" not in counts(folder, kind)


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize("content", ["my notes", '{"a": 1}\n'])
def test_a_file_of_the_users_is_not_replaced(folder, kind, content):
    path = folder / ("out/a.jpg.1.pts" if kind == "pts" else OUTPUTS[kind])
    path.parent.mkdir(exist_ok=True)
    path.write_text(content)
    with pytest.raises(InputError, match="--overwrite"):
        run(folder, kind)
    assert path.read_text() == content


@pytest.mark.parametrize("kind", FORMATS)
def test_corrections_survive_another_run(folder, kind):
    run(folder, kind)
    path = folder / ("out/a.jpg.1.pts" if kind == "pts" else OUTPUTS[kind])
    path.write_bytes(path.read_bytes().replace(*((b"26.5", b"28.5") if kind == "pts" else (b"25.5", b"27.5"))))
    if kind in ("csv", "coco"):
        with pytest.raises(InputError, match="edited"):
            run(folder, kind)
    else:
        run(folder, kind)
    assert read_labels(folder / OUTPUTS[kind]).photos[1].points[0, 0, 0] == 27.5


def test_deleting_a_finished_output_starts_again(folder):
    run(folder, "csv")
    (folder / "out.csv").unlink()
    assert len(run(folder, "csv", settings={"model": "b"})) == len(COUNTS) + 1


def test_two_runs_cannot_write_one_output(folder):
    archive = Archive(folder / "out.jsonl", "jsonl", {}, folder)
    with archive.writing(overwrite=False), pytest.raises(InputError, match="another run"):
        run(folder, "jsonl")


def test_results_that_another_machine_kept_to_itself_are_missed(folder):
    archive = Archive(folder / "out.csv", "csv", {}, folder)
    with archive.writing(overwrite=False), pytest.raises(InputError, match="same output folder"):
        archive.finish(NAMES, shared=2)
    assert not (folder / "out.csv").exists()


def test_a_full_disk_keeps_whole_lines(folder):
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (900, limits[1]))
    try:
        with pytest.raises(OSError, match=r"out\.jsonl"):
            run(folder, "jsonl")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    kept = [json.loads(line)["image"] for line in (folder / "out.jsonl").read_text().splitlines()]
    assert kept and not set(kept) & set(run(folder, "jsonl"))
    assert counts(folder, "jsonl") == COUNTS
