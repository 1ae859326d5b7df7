"""Whatever a label file holds, the result is a sound set or an error that names the file."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from torchface.errors import InputError
from torchface.io.labels import read_labels

ODD = ["", "nan", "-1", "1e999", "9" * 5000, "²", "٣", "\0", "\ud800", "null", "true", "[]", "{}", "..", "/", "\n", '"']
ODD += ["[" * 5000, "a" * 5000, ";", ",", "a.jpg", "image", "0", "&x;", "utf-7", "hex"]
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from([*ODD, 10**400]),
    lambda inner: (
        st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from([*ODD, "id", "box"]), inner, max_size=3)
    ),
    max_leaves=5,
)
PLACES = st.integers(0, 10_000)


def check(path, content):
    path.write_bytes(content)
    try:
        labels = read_labels(path)
    except InputError as error:
        assert path.name in str(error)
        return
    for photo in labels.photos:
        assert photo.path.is_file()
        assert photo.points.shape == (len(photo.boxes), len(labels.names), 2) and not photo.points.isinf().any()
        assert photo.boxes.isfinite().all() and (photo.boxes[:, 2:] >= photo.boxes[:, :2]).all()


@pytest.mark.parametrize("suffix", [".json", ".jsonl", ".csv", ".xml", ".pts"])
@settings(max_examples=120)
@given(edits=st.lists(st.tuples(PLACES, st.sampled_from(ODD) | st.binary(max_size=4)), min_size=1, max_size=3))
def test_edited_text(shared_folder, texts, suffix, edits):
    tokens = re.findall(rb"[\w.-]+|\W", texts[suffix].encode())
    for place, new in edits:
        tokens[place % len(tokens)] = new if isinstance(new, bytes) else new.encode(errors="surrogatepass")
    check(shared_folder / f"a{suffix}", b"".join(tokens))


def slots(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from slots(value[key])


@pytest.mark.parametrize("suffix", [".json", ".jsonl"])
@settings(max_examples=150)
@given(edits=st.lists(st.tuples(PLACES, VALUES), min_size=1, max_size=2))
def test_valid_json_of_the_wrong_shape(shared_folder, texts, suffix, edits):
    documents = [json.loads(line) for line in texts[suffix].splitlines()]
    places = list(slots(documents))
    for place, new in edits:
        holder, key = places[place % len(places)]
        holder[key] = new
    check(shared_folder / f"a{suffix}", "\n".join(map(json.dumps, documents)).encode())
