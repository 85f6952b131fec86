from pathlib import Path

import pytest

from butfor.io.networks import read_network

FILES = Path(__file__).parent / "files"


@pytest.fixture(params=sorted(FILES.iterdir()), ids=lambda path: path.name)
def sample(request):
    """One network in each format and dialect."""
    return request.param


@pytest.fixture
def read(tmp_path):
    def read(name, contents):
        path = tmp_path / name
        path.write_bytes(contents if isinstance(contents, bytes) else contents.encode())
        return read_network(path)

    return read


@pytest.fixture
def read_edited(read):
    def read_edited(name, old, new):
        text = (FILES / name).read_text(encoding="utf-8")
        assert old in text
        return read(name, text.replace(old, new))

    return read_edited
