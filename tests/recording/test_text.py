"""From bytes to text."""

import tracemalloc

import pytest

from nasion.recording.text import encoding_of, read_text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252", "macroman"])
def test_a_long_files_encoding_is_told_by_its_last_line_in_little_memory(tmp_path, encoding):
    typed = "1.5,2.5,3.5,4.5,5.5,6.5,7.5,8.5,\n" * 30_000 + "1,2,3,4,5,6,7,8,fermé\n"
    (path := tmp_path / "a.csv").write_text(
        typed, encoding, newline="\r" if encoding == "macroman" else "\r\n"
    )
    assert path.read_text(encoding_of(path)) == typed

    tracemalloc.start()
    encoding_of(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(typed) / 10


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_text_is_read_as_it_was_typed(tmp_path, encoding):
    typed = "Fp1 (µV);Réf – “ok”\r\n1,5;2\r\n"
    (tmp_path / "a.csv").write_bytes(typed.encode(encoding))
    assert read_text(tmp_path / "a.csv") == typed
