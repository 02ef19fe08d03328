"""Call MNE without its chatter, which can hold subject details, and without its tracebacks."""

import errno
import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from nasion.errors import InputError

_hushed = ContextVar("hushed", default=False)
_FOLDERS = re.compile(r"(?<![\w.])(?:[A-Za-z]:)?(?:[/\\][^/\\'\"\n]+)+[/\\]")
_MACHINE_FAULTS = {errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.EMFILE, errno.ENOMEM}


class _WhileHushed:
    """Stands in a warnings filter for the pattern of messages: it matches in a hushed thread."""

    pattern = "(?!)"  # matches nothing, for libraries that copy the filters to their workers

    def match(self, message: str) -> bool:
        return _hushed.get()


_IGNORE_WHILE_HUSHED: Any = ("ignore", _WhileHushed(), Warning, None, 0)
logging.getLogger("mne").addFilter(lambda record: not _hushed.get())


@contextmanager
def quiet() -> Iterator[None]:
    """Silence this thread alone: MNE's log level and `catch_warnings` are process-wide."""
    filters: Any = warnings.filters
    if filters[:1] != [_IGNORE_WHILE_HUSHED]:
        filters[:] = [_IGNORE_WHILE_HUSHED, *(f for f in filters if f != _IGNORE_WHILE_HUSHED)]
    token = _hushed.set(True)
    try:
        yield
    finally:
        _hushed.reset(token)


def hushed_print(*values: object) -> None:
    if not _hushed.get():
        print(*values)


@contextmanager
def refusing(problem: str, way_out: str) -> Iterator[None]:
    """Turn whatever a library raises on a damaged file into one line that shows no folder."""
    try:
        with quiet():
            yield
    except InputError:
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno in _MACHINE_FAULTS:
            raise
        cause = " ".join(_FOLDERS.sub("", str(error)).split())[:160].rstrip(".")
        raise InputError(f"{problem} ({cause or type(error).__name__}). {way_out}") from error
