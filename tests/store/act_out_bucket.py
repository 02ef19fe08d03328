"""A bucket on SeaweedFS, behind a relay that fails on request. test_bucket.py runs this file."""

import os
import shutil
import threading
import time
import uuid
from contextlib import suppress
from pathlib import Path

import pytest

import s3_kit
from nasion.errors import InputError, StoreError, StoreRefusedError
from nasion.recording.simulation import simulate
from nasion.store import BucketStore, bucket, holding_copies
from nasion_service import Client, JobFailedError
from nasion_service.launch import ServerProcess
from nasion_service.server.folder import open_store
from s3_kit import DENIED, DOWN, is_made, weed_shell
from waiting import eventually

s3 = s3_kit.s3


@pytest.fixture
def store(s3, tmp_path, monkeypatch):
    monkeypatch.setenv("NASION_CACHE_DIR", str(tmp_path / "cache"))
    yield BucketStore(f"s3://nasion/{uuid.uuid4().hex}")
    s3.fault = lambda method, path: None


def put(store, key, content):
    """A file of these bytes or, given a dict of them, a folder."""
    with store.put(key) as draft:
        if isinstance(content, bytes):
            draft.write_bytes(content)
            return
        draft.mkdir()
        for name, one in content.items():
            (draft / name).write_bytes(one)


def as_another_node_reads(store, key):
    store.drop_copies(key)
    return contents(store.local(key))


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}


def writes(fault, to=""):
    return lambda method, path: fault if method in ("PUT", "POST") and to in path else None


@pytest.mark.parametrize("cut_at", ["b.eeg", "partNumber=2", bucket.MARKER])
def test_a_put_that_is_cut_off_leaves_what_was_there_before(s3, store, cut_at):
    before, after = {"a.vhdr": b"1", "b.eeg": b"2"}, {"a.vhdr": b"3", "b.eeg": bytes(25_000_000)}
    put(store, "uploads/old", before)
    s3.fault = writes(DOWN, cut_at)

    for key in ("uploads/old", "uploads/new"):
        with pytest.raises(StoreError):
            put(store, key, after)

    assert as_another_node_reads(store, "uploads/old") == before
    assert store.list("uploads") == ["old"] and not store.exists("uploads/new")


def test_a_single_503_after_an_outage_is_retried(s3, store):
    s3.fault = lambda method, path: DOWN

    def fail_often():
        for _ in range(3):
            with suppress(StoreError):
                store.exists("anything")

    # AWS's standard strategy has a quota of 100 retries.
    threads = [threading.Thread(target=fail_often) for _ in range(30)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    faults = [DOWN]
    s3.fault = lambda method, path: faults.pop() if faults and method == "PUT" else None

    put(store, "uploads/a", {"a.edf": b"1"})

    assert not faults and as_another_node_reads(store, "uploads/a") == {"a.edf": b"1"}


def test_keys_that_may_only_read_are_refused_for_good(store, monkeypatch):
    put(store, "uploads/a", {"patient.edf": b"1"})
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "reader")

    with pytest.raises(StoreRefusedError, match="ACCESS_DENIED") as refusal:
        put(store, "uploads/b", {"patient.edf": b"2"})
    with pytest.raises(StoreRefusedError):
        store.delete("uploads/a")

    assert "patient" not in str(refusal.value)
    assert as_another_node_reads(store, "uploads/a") == {"patient.edf": b"1"}


def test_a_full_quota_is_refused_for_good(s3, monkeypatch):
    eventually(lambda: is_made(s3, "small"))
    put(store := BucketStore("s3://small/data"), "first", os.urandom(3_000_000))

    monkeypatch.setattr(bucket, "FAILING_SECONDS", 1)

    def refusal():
        quota = "s3.bucket.quota -name small -op set -sizeMB 1"
        weed_shell(s3, f"lock\n{quota}\ns3.bucket.quota.enforce -apply\nunlock")
        try:
            put(store, "second", os.urandom(100_000))
        except OSError as error:
            return error

    error = eventually(refusal)
    assert isinstance(error, StoreRefusedError), error


@pytest.mark.parametrize(
    ("answer", "error"),
    [
        ((403, "QuotaExceeded"), StoreRefusedError),
        ((400, "XMinioAdminBucketQuotaExceeded"), StoreRefusedError),
        ((507, "XMinioStorageFull"), StoreRefusedError),
        ((405, "MethodNotAllowed"), StoreRefusedError),
        ((503, "SlowDown"), StoreError),
        ((400, "RequestTimeout"), StoreError),
        ((400, "IncompleteBody"), StoreError),
        ((400, "ExpiredToken"), StoreError),
    ],
)
def test_other_servers_answers_are_told_apart(s3, store, answer, error):
    s3.fault = writes(answer)

    with pytest.raises(error):
        put(store, "a", b"1")


def test_status_500_is_an_outage_if_it_passes_or_if_reads_fail_too(s3, store, monkeypatch):
    faults = [(500, "InternalError")] * (bucket.RETRIES + 1)
    s3.fault = lambda method, path: faults.pop() if faults and method == "PUT" else None
    put(store, "uploads/a", {"a.edf": b"123"})
    assert as_another_node_reads(store, "uploads/a") == {"a.edf": b"123"}

    monkeypatch.setattr(bucket, "FAILING_SECONDS", 0)
    s3.fault = lambda method, path: (500, "InternalError")
    with pytest.raises(StoreError):
        put(store, "b", b"1")


def test_copies_are_evicted_oldest_first_but_never_while_held(store, monkeypatch):
    monkeypatch.setenv("NASION_CACHE_MB", "2")
    for name in "ab":
        put(store, name, name.encode() * 900_000)
    b = store.local("b")
    time.sleep(0.05)  # a disk keeps times only to the kernel's tick
    a = store.local("a")

    put(store, "c", b"c" * 900_000)
    assert (a.exists(), b.exists()) == (True, False)
    with holding_copies():
        held = [store.local(name) for name in "abc"]
        assert [path.read_bytes() for path in held] == [x * 900_000 for x in (b"a", b"b", b"c")]
    put(store, "d", b"d" * 900_000)

    assert sum(path.exists() for path in held) == 1


@pytest.fixture
def data(tmp_path):
    """A released data folder, with the files that a move must keep."""
    root = shutil.copytree(Path(__file__).parents[1] / "service/released/2", tmp_path / "data")
    return root, stored_in(root)


def stored_in(root):
    return {name: contents(root / name) for name in ("uploads", "jobs")}


def test_a_store_moves_to_a_bucket_to_another_and_back_whole(store, data):
    (root, files), other = data, BucketStore(store.url + "-other")
    with pytest.raises(InputError, match="--move-store"):
        open_store(root, store.url)

    open_store(root, store.url, move=True)
    assert stored_in(root) == {"uploads": {}, "jobs": {}}
    open_store(root, other.url, move=True)
    other.drop_copies("uploads", "jobs")
    open_store(root, None, move=True)

    assert stored_in(root) == files
    assert store.list("", unfinished=True) == other.list("", unfinished=True) == []


@pytest.mark.parametrize("fault", [DOWN, DENIED])
def test_a_move_that_is_cut_off_loses_nothing_and_can_be_made_again(s3, store, data, fault):
    root, files = data
    s3.fault = writes(fault, "changes.json")
    with pytest.raises(OSError, match="The store"):
        open_store(root, store.url, move=True)
    assert stored_in(root) == files and open_store(root, None).bucket is None

    s3.fault = lambda method, path: None
    open_store(root, store.url, move=True)
    store.drop_copies("uploads", "jobs")
    s3.fault = lambda method, path: DOWN if "changes.json" in path else None
    with pytest.raises(StoreError):
        open_store(root, None, move=True)

    s3.fault = lambda method, path: None
    open_store(root, None, move=True)
    assert stored_in(root) == files


def test_a_move_takes_no_prefix_that_holds_other_files(store, data):
    root, files = data
    put(store, "uploads/theirs", {"a.edf": b"1"})

    with pytest.raises(InputError, match="holds other files"):
        open_store(root, store.url, move=True)

    assert stored_in(root) == files
    assert as_another_node_reads(store, "uploads/theirs") == {"a.edf": b"1"}


def test_an_outage_delays_a_job_and_a_refused_write_fails_it(s3, store, tmp_path):
    flags = [f"--store={store.url}", "--no-dashboard", "--cpu-actors=1"]
    with (
        ServerProcess(tmp_path / "data", tmp_path / "log", *flags) as server,
        Client(server.url) as client,
    ):
        faults = [DOWN] * 2 * (bucket.RETRIES + 1)
        s3.fault = lambda _, path: faults.pop() if faults and "/segments/" in path else None
        delayed = client.wait(client.submit(simulate(5), bad_channels="Cz", check=False))
        assert not faults and client.result(delayed).n_times == 5 * 256

        s3.fault = writes(DENIED, "/segments/")
        with pytest.raises(JobFailedError, match=r"refuses to be written to \(ACCESS_DENIED"):
            client.wait(client.submit(simulate(5), bad_channels="Cz", check=False))

        assert "refuses to be written to" in server.log.read_text()
        assert client.result(delayed).n_times == 5 * 256
