import atexit
import gc
import os
from importlib.resources import files
from pathlib import Path

import pytest
import torch
from hypothesis import settings

settings.register_profile("torchface", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("torchface")
torch.set_num_threads(1)
os.environ["OMP_NUM_THREADS"] = "1"  # notebooks and commands too: threads that share a core with a worker crawl
torch.backends.cudnn.allow_tf32 = False  # so that float32 on a GPU is what it is on a CPU
atexit.register(gc.unfreeze)  # commands run in this process, and Triton reports what they freeze as leaks

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_cuda)])
def device(request):
    return torch.device(request.param)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def sample_path():
    return Path(str(files("torchface") / "assets" / "astronaut.jpg"))


@pytest.fixture(scope="session")
def data():
    if "TORCHFACE_DATA" not in os.environ:
        pytest.skip("TORCHFACE_DATA is not set")
    return Path(os.environ["TORCHFACE_DATA"])


def pytest_collection_modifyitems(items):
    """The exports are by far the slowest tests. Started first, they leave no worker idle at the end."""
    items.sort(key=lambda item: item.path.name != "test_export.py")
