import httpx
import pytest

from nasion_service import Client


@pytest.fixture
def http(server):
    with httpx.Client(base_url=server.url, timeout=120) as session:
        yield session


@pytest.fixture
def client(server):
    with Client(server.url) as session:
        yield session


@pytest.fixture
def fif(raw, tmp_path):
    raw.save(path := tmp_path / "sub-01_raw.fif")
    return path


@pytest.fixture
def post(http):
    """POST /jobs with these files and form fields."""

    def send(*paths, headers=None, **fields):
        files = [("file", (path.name, path.read_bytes())) for path in paths]
        files += [(name, (None, str(value))) for name, value in fields.items()]
        return http.post("/jobs", files=files, headers=headers)

    return send
