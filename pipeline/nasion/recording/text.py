"""The one way from bytes to text, for every table and header."""

from pathlib import Path


def decode(content: bytes) -> tuple[str, str]:
    """Return the text, and the name of its encoding: UTF-8, UTF-16, Windows-1252 or MacRoman."""
    import ftfy  # slow to import, and many recordings hold no text

    return ftfy.guess_bytes(content)


def read_text(path: Path) -> str:
    """Return a file's text, with its own line endings and without a byte-order mark."""
    return decode(path.read_bytes())[0].removeprefix("\ufeff")
