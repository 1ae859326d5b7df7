import pickle
import shutil

import pytest
import safetensors.torch
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from torchface import Detector, InputError, Landmarker
from torchface.io.checkpoint import SHIPPED, locate, read_checkpoint, write_checkpoint


def test_a_saved_model_moves_with_its_detector(tmp_path):
    Detector.pretrained().save(tmp_path / "one" / "detector.safetensors")
    model = Landmarker.pretrained("paper", detector=tmp_path / "one" / "detector.safetensors")
    model.save(tmp_path / "one" / "models" / "mine.safetensors")
    shutil.move(tmp_path / "one", tmp_path / "two")
    loaded = Landmarker.pretrained(tmp_path / "two" / "models" / "mine.safetensors")
    assert (loaded.names, loaded.settings, loaded.info) == (model.names, model.settings, model.info)
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), atol=0, rtol=0)


def test_the_shipped_weights_fit_in_the_wheel():
    assert 0 < sum(path.stat().st_size for path in SHIPPED.iterdir()) < 10_000_000


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.floats(0, 1, exclude_max=True), st.sampled_from([2000, 10**9]), st.integers(0, 255), st.booleans())
def test_damage_is_an_error_or_changes_nothing(tmp_path, where, within, flip, cut):
    data = bytearray(locate("paper").read_bytes())
    place = int(where * min(within, len(data)))
    data[place] ^= flip
    (path := tmp_path / "damaged.safetensors").write_bytes(data[:place] if cut else data)
    try:
        loaded = read_checkpoint(path, "landmarker")
    except InputError as error:
        assert str(path) in str(error)
    else:
        whole = read_checkpoint("paper", "landmarker")
        assert loaded.description == whole.description
        torch.testing.assert_close(loaded.tensors, whole.tensors, atol=0, rtol=0)


def test_other_files(tmp_path):
    path = tmp_path / "model.safetensors"
    with pytest.raises(InputError, match=r"no such checkpoint.*default"):
        Landmarker.pretrained(path)
    path.write_bytes(pickle.dumps({"weights": [1, 2]}))
    with pytest.raises(InputError, match="not a safetensors"):
        Landmarker.pretrained(path)
    safetensors.torch.save_file({"a": torch.zeros(1)}, path)
    with pytest.raises(InputError, match="not a torchface checkpoint"):
        Landmarker.pretrained(path)
    safetensors.torch.save_file({"a": torch.zeros(1)}, path, {"torchface_format": "2"})
    with pytest.raises(InputError, match="format 2"):
        Landmarker.pretrained(path)
    with pytest.raises(InputError, match="holds a detector"):
        Landmarker.pretrained("detector")


def test_loading_is_strict(tmp_path):
    path, whole = tmp_path / "model.safetensors", read_checkpoint("paper", "landmarker")
    write_checkpoint(path, "landmarker", whole.description, whole.tensors | {"extra": torch.zeros(1)})
    with pytest.raises(InputError, match="extra"):
        Landmarker.pretrained(path)
    whole.description["settings"]["tolerence"] = 1
    write_checkpoint(path, "landmarker", whole.description, whole.tensors)
    with pytest.raises(InputError, match="tolerence"):
        Landmarker.pretrained(path)


def test_a_detector_keeps_its_threshold(tmp_path):
    Detector.pretrained(threshold=0.3).save(tmp_path / "eager.safetensors")
    assert Detector.pretrained(tmp_path / "eager.safetensors").threshold == 0.3
