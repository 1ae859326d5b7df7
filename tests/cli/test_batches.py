from itertools import repeat

import torch
from PIL import Image

from torchface.cli.batches import batches
from torchface.cli.team import Team
from torchface.errors import InputError
from torchface.io import read_image
from torchface.io.walk import Source


def test_photos_and_errors_come_in_order(tmp_path, sample_path, device):
    (tmp_path / "cut.jpg").write_bytes(sample_path.read_bytes()[:3000])
    paths = [sample_path, tmp_path / "absent.jpg", tmp_path / "cut.jpg"] * 30
    found = [item for batch in batches((Source(p, str(k)) for k, p in enumerate(paths)), device) for item in batch]
    assert [source.name for source, _ in found] == [str(k) for k in range(90)]
    assert [isinstance(image, InputError) for _, image in found] == [False, True, True] * 30
    assert torch.equal(found[87][1], read_image(sample_path, grey=True).to(device))


def test_reading_ahead_is_bounded_in_photos_and_in_pixels(tmp_path):
    for side, batch_size, most_taken in ((8, 32, 100), (4000, 1, 5)):
        Image.new("L", (side, side)).save(tmp_path / "a.jpg")
        sources = repeat(Source(tmp_path / "a.jpg", "a.jpg"), 1000)
        stream = batches(sources, torch.device("cpu"))
        assert len(next(stream)) == batch_size
        stream.close()
        assert batch_size < 1000 - len(list(sources)) <= most_taken


def test_every_photo_has_one_owner_and_the_shares_are_even(tmp_path):
    sources = [Source(tmp_path, f"IMG_{number:04}.jpg") for number in range(2000)]
    for size in (2, 3, 8):
        owned = torch.tensor([[Team(rank, size).mine(source) for source in sources] for rank in range(size)])
        assert (owned.sum(0) == 1).all() and owned.sum(1).max() < 1.2 * 2000 / size
