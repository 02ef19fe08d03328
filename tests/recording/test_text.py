"""From bytes to text."""

import pytest

from nasion.recording.text import read_text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_text_is_read_as_it_was_typed(tmp_path, encoding):
    typed = "Fp1 (µV);Réf – “ok”\r\n1,5;2\r\n"
    (tmp_path / "a.csv").write_bytes(typed.encode(encoding))
    assert read_text(tmp_path / "a.csv") == typed
