"""Call MNE without its chatter, which can hold subject details, and without its tracebacks."""

import errno
import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from nasion.errors import InputError

_hushed = ContextVar("hushed", default=False)
_FOLDERS = re.compile(r"(?<![\w.])(?:[A-Za-z]:)?(?:[/\\][^/\\'\"\n]+)+[/\\]")
_MACHINE_FAULTS = {errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.EMFILE, errno.ENOMEM}


class _WhileHushed(type):
    def __subclasscheck__(cls, category: type) -> bool:
        return category is cls or _hushed.get()


class _AnyWarning(Warning, metaclass=_WhileHushed):
    """Matches every warning of a hushed thread, and none of the other threads."""


logging.getLogger("mne").addFilter(lambda record: not _hushed.get())


@contextmanager
def quiet() -> Iterator[None]:
    """Silence this thread alone: MNE's log level and `catch_warnings` are process-wide."""
    if not warnings.filters or warnings.filters[0][2] is not _AnyWarning:
        warnings.simplefilter("ignore", _AnyWarning)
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
