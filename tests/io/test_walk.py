import os

import pytest

from torchface.errors import InputError
from torchface.io.outputs import claim_folder, output_path, picture_path
from torchface.io.walk import Photos


def make(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def names(*inputs):
    return [source.name for source in Photos(inputs)]


def test_nested_folders_in_a_fixed_order(tmp_path):
    make(tmp_path, "b.JPG", "a.png", "x/y/c.heic", "x/a.png", "notes.txt", "._a.png", ".cache/d.jpg", "e.jpg/f.jpg")
    assert names(tmp_path) == ["a.png", "b.JPG", "e.jpg/f.jpg", "x/a.png", "x/y/c.heic"]


def test_overlapping_inputs_give_each_photo_once_under_its_own_name(tmp_path):
    make(tmp_path, "x/a.jpg", "x/deep/a.jpg", "y/a.jpg", "y/scan")
    x, y = tmp_path / "x", tmp_path / "y"
    found = names(x, x / "deep", x / "a.jpg", y / ".." / "x", y / "a.jpg", y / "scan")
    assert sorted(found) == ["x/a.jpg", "x/deep/a.jpg", "y/a.jpg", "y/scan"]


def test_links_are_followed_once_and_loops_end(tmp_path):
    make(tmp_path, "in/z/a.jpg", "elsewhere/b.jpg", "private/c.jpg")
    links = {"in/z/up": "..", "in/above": "..", "in/alias": "z", "in/self": "self", "elsewhere/back": "../in"}
    for link, target in (links | {"in/more": "../elsewhere", "in/broken.jpg": "absent"}).items():
        (tmp_path / link).symlink_to(target)
    assert names(tmp_path / "in") == ["broken.jpg", "z/a.jpg", "more/b.jpg"]


def test_a_folder_that_cannot_be_listed_is_not_passed_over(tmp_path, monkeypatch):
    make(tmp_path, "closed/a.jpg", "open/b.jpg")
    scandir = os.scandir

    def refuse(path):
        if path.name == "closed":
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", refuse)
        assert names(tmp_path) == ["closed", "open/b.jpg"]


def test_outputs_are_not_read_back_unless_asked_for(tmp_path):
    make(tmp_path, "a.jpg")
    claim_folder(tmp_path / "drawn", Photos([tmp_path]))
    make(tmp_path, "drawn/a.jpg")
    claim_folder(tmp_path / "drawn", Photos([tmp_path]))
    assert names(tmp_path) == ["a.jpg"]
    assert [source.path for source in Photos([tmp_path / "drawn"])] == [tmp_path / "drawn/a.jpg"]


@pytest.mark.parametrize(
    ("folder", "cause"),
    [("in", "holds the input"), (".", "holds the input"), ("link", "holds the input"), ("in/a.jpg", "name a folder")]
    + [(folder, "did not write") for folder in ("in/deep", "album")],
)
def test_a_folder_with_the_users_pictures_is_refused(tmp_path, folder, cause):
    make(tmp_path, "in/a.jpg", "in/deep/a.jpg", "album/2020/a.jpg")
    (tmp_path / "link").symlink_to("in")
    with pytest.raises(InputError, match=cause):
        claim_folder(tmp_path / folder, Photos([tmp_path / "in"]))


def test_no_two_photos_share_an_output(tmp_path):
    make(tmp_path, "x/a.jpg", "y/a.jpg", "a.png", "a.tif", "a.tif.jpg", *(f"{'n' * 249}{i}.tif" for i in range(2)))
    sources, out = list(Photos([tmp_path])), tmp_path / "out"
    for paths in ({picture_path(out, s) for s in sources}, {output_path(out, s, ".1000.pts") for s in sources}):
        assert len(paths) == len(sources) == 7
        assert all(path.is_relative_to(out) and len(path.name) <= 255 for path in paths)
