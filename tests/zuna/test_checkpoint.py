import hashlib
import json
import pickle
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import torch
from huggingface_hub import constants
from safetensors.torch import load_file, save_file

from benchmarks.random_weights import write_checkpoint
from nasion import ModelError, zuna
from nasion.zuna.checkpoint import CONFIG, WEIGHTS, locate

COMMIT = "a" * 40


@pytest.fixture
def folder(tiny, tmp_path):
    return shutil.copytree(tiny, tmp_path / "my model")


def change_config(folder, **changes):
    settings = json.loads((folder / CONFIG).read_text())["model"]
    (folder / CONFIG).write_text(json.dumps({"model": settings | changes}))


def change_tensors(folder, change):
    stored = load_file(folder / WEIGHTS)
    save_file(change({name: tensor.clone() for name, tensor in stored.items()}), folder / WEIGHTS)


@pytest.mark.parametrize("version", ["zuna1", "zuna1.1"])
def test_a_checkpoint_is_described_from_its_files(tmp_path, version):
    folder = write_checkpoint(tmp_path, version)
    both = (folder / CONFIG).read_bytes() + (folder / WEIGHTS).read_bytes()

    checkpoint = locate(folder)

    assert checkpoint.version == version
    assert (checkpoint.config.max_tokens, checkpoint.config.latent_dim) == (32768, 32)
    assert checkpoint.sha256 == hashlib.sha256(both).hexdigest()
    assert pickle.loads(pickle.dumps(checkpoint)) == checkpoint


def test_files_are_hashed_again_only_when_they_change(folder):
    first = locate(folder)
    assert locate(str(folder)) is first

    change_config(folder, rope_theta=500)

    assert locate(folder).sha256 != first.sha256


def test_files_as_users_keep_them_load_alike(tiny, folder, make_windows, monkeypatch):
    change_tensors(folder, lambda t: {k.removeprefix("model."): v for k, v in t.items()})
    change_config(folder, n_kv_heads=8, n_heads=None, something_new=1)
    (folder / CONFIG).write_text((folder / CONFIG).read_text(), "utf-8-sig")
    monkeypatch.setenv("HOME", str(folder.parent))
    inputs = *make_windows([8])[0][:2], [8]

    network = zuna.load("~/my model/")
    (folder / WEIGHTS).write_bytes(b"")  # a loaded network no longer needs its file

    assert network.encode(*inputs).equal(zuna.load(tiny).encode(*inputs))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.pop("model.encoder.registers"), "encoder.registers is missing"),
        (lambda t: t.update(stray=torch.zeros(1)), "stray is extra"),
        (
            lambda t: t.update({"model.decoder.output.weight": torch.zeros(2, 48)}),
            r"decoder.output.weight has shape \[2, 48\], not \[32, 48\]",
        ),
        (
            lambda t: t["model.decoder.output.weight"][0].fill_(torch.nan),
            "decoder.output.weight holds NaN",
        ),
    ],
)
def test_a_wrong_tensor_is_named(folder, change, message):
    change_tensors(folder, lambda t: (change(t), t)[1])

    with pytest.raises(ModelError, match=message):
        zuna.load(folder)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("dim", None),
        ("dim", "48"),
        ("n_layers", 0),
        ("head_dim", 12),
        ("rope_dim", 1),
        ("n_kv_heads", 2),
        ("encoder_input_dim", 64),
        ("dropout_vec_type", "learnable"),
    ],
)
def test_a_setting_that_we_do_not_implement_is_named(folder, key, value):
    change_config(folder, **{key: value})

    with pytest.raises(ModelError, match=f"config.json: {key} is"):
        locate(folder)


@pytest.mark.parametrize(
    ("file", "damage", "message"),
    [
        (CONFIG, lambda data: data[:50], "Cannot use .*config.json"),
        (CONFIG, lambda _: b"[]", 'no "model" member'),
        (WEIGHTS, lambda data: data[:-9], "not a whole safetensors file"),
        (WEIGHTS, lambda _: b"version https://git-lfs", "not a whole safetensors file"),
        (WEIGHTS, None, f"{WEIGHTS}: No such file"),
    ],
)
def test_a_damaged_folder_is_refused_in_one_line(folder, file, damage, message):
    data = (folder / file).read_bytes()
    (folder / file).unlink()
    if damage:
        (folder / file).write_bytes(damage(data))

    with pytest.raises(ModelError, match=message) as refusal:
        locate(folder)

    assert "\n" not in str(refusal.value)


@pytest.fixture
def hub(tiny, tmp_path, monkeypatch):
    """A hub on loopback that holds Zyphra/ZUNA1.1 alone, and an empty cache."""

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            server.requests.append((self.path, self.headers["User-Agent"]))
            found = self.path.startswith("/Zyphra/ZUNA1.1/resolve/")
            body = (tiny / self.path.rpartition("/")[2]).read_bytes() if found else b""
            busy = server.next_fault("busy")
            self.send_response(429 if busy else 200 if found else 403)
            self.send_header("Retry-After", "7")
            self.send_header("X-Repo-Commit", COMMIT)
            self.send_header("ETag", hashlib.sha256(body).hexdigest())
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            return body

        def do_GET(self):
            body = self.do_HEAD()
            self.wfile.write(body[:100] if server.next_fault("cut") else body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.faults = [], []
        server.next_fault = lambda kind: server.faults[:1] == [kind] and server.faults.pop(0)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", False)
        yield server
        server.shutdown()


def test_published_weights_are_downloaded_once_and_nothing_else_is_sent(tiny, hub):
    with pytest.raises(ModelError, match="has not been downloaded"):
        locate("zuna1.1", download=False)
    assert hub.requests == []

    checkpoint = locate("zuna1.1")

    assert checkpoint.sha256 == locate(tiny).sha256
    assert {path.rpartition("/")[2] for path, _ in hub.requests} == {CONFIG, WEIGHTS}
    assert not any("torch" in agent for _, agent in hub.requests)
    hub.requests.clear()
    assert locate("Zyphra/ZUNA1.1") == locate("zuna1.1", download=False) == checkpoint
    assert hub.requests == []


@pytest.fixture
def waits(monkeypatch):
    seconds = []
    monkeypatch.setattr("time.sleep", seconds.append)
    return seconds


def stored_files(tmp_path):
    return list(tmp_path.glob("cache/models--*/blobs/*"))


@pytest.mark.parametrize("faults", [["busy"] * 2, ["cut"] * 8, ["busy", *["cut"] * 7, "busy"]])
def test_a_busy_hub_or_a_broken_download_is_tried_again(tiny, hub, waits, tmp_path, faults):
    hub.faults += faults

    assert locate("zuna1.1").sha256 == locate(tiny).sha256

    assert not hub.faults and len(stored_files(tmp_path)) == 2
    assert (7 in waits) == ("busy" in faults)


@pytest.mark.parametrize(("fault", "said"), [("busy", "429"), ("cut", "peer closed")])
def test_a_download_that_keeps_failing_leaves_nothing(hub, waits, tmp_path, fault, said):
    hub.faults += [fault] * 100

    with pytest.raises(ModelError, match=f"Cannot download.*{said}.*kriging"):
        locate("zuna1.1")

    assert stored_files(tmp_path) == []


def test_the_part_that_a_killed_download_left_is_deleted(hub, tmp_path):
    part = tmp_path / "cache/models--Zyphra--ZUNA1.1/blobs/abc.12345678.incomplete"
    part.parent.mkdir(parents=True)
    part.write_bytes(b"half")

    locate("zuna1.1")

    assert not part.exists()


@pytest.mark.parametrize("reachable", [True, False])
def test_weights_that_cannot_be_had_say_how_to_supply_them(hub, reachable, monkeypatch):
    if not reachable:
        hub.shutdown()
        hub.server_close()
    monkeypatch.setattr("time.sleep", lambda _: pytest.fail("waited to try again"))

    with pytest.raises(ModelError, match=r"Zyphra/ZUNA .*--model NAME=FOLDER.*kriging"):
        locate("zuna1")


@pytest.mark.parametrize("name", ["zuna11", "", "my model/typo", "cache/typo", "/no/such", "a\0b"])
def test_a_mistyped_name_is_not_sent_to_the_hub(hub, tmp_path, monkeypatch, name):
    (tmp_path / "cache").mkdir()
    monkeypatch.chdir(tmp_path)

    with pytest.raises(ModelError, match="No model or folder is named"):
        locate(name)

    assert hub.requests == []


@pytest.mark.slow
def test_describing_needs_no_torch_and_loading_needs_little_else(tiny):
    script = """
import sys
others = "huggingface_hub matplotlib mne pyarrow pydantic ray scipy stamina threadpoolctl tqdm"
sys.modules.update(dict.fromkeys(others.split()))
import nasion.zuna.checkpoint
nasion.zuna.checkpoint.locate(sys.argv[1])
assert "torch" not in sys.modules
print(list(nasion.zuna.load(sys.argv[1]).encode([[0.0] * 32], [[0] * 4], [1]).shape))
assert "torch._dynamo" not in sys.modules
"""
    run = subprocess.run([sys.executable, "-c", script, tiny], capture_output=True, text=True)

    assert (run.returncode, run.stdout.strip()) == (0, "[1, 32]"), run.stderr
