"""The one way from bytes to text, for every table and header."""

import codecs
import re
from pathlib import Path

_BEYOND_ASCII = re.compile(r"[\x80-\xff]+")


def decode(content: bytes) -> tuple[str, str]:
    """Return the text, and the name of its encoding: UTF-8, UTF-16, Windows-1252 or MacRoman."""
    if content.isascii():  # as most headers are, and ftfy is slow to import
        return content.decode(), "utf-8"
    import ftfy

    return ftfy.guess_bytes(content)


def encoding_of(path: Path) -> str:
    """The encoding that `decode` would name, without holding the file in memory.

    Only the first line's ending and the bytes beyond ASCII tell it.
    """
    with path.open(encoding="latin-1", newline="") as file:  # a character for each byte
        first = file.readline().encode("latin-1")
        if first.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            return "utf-16"
        runs = {run for line in file if not line.isascii() for run in _BEYOND_ASCII.findall(line)}
    return decode(first + " ".join(runs).encode("latin-1"))[1]


def read_text(path: Path) -> str:
    """Return a file's text, with its own line endings and without a byte-order mark."""
    return decode(path.read_bytes())[0].removeprefix("\ufeff")
