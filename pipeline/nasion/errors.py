"""The errors that nasion raises on purpose. Their words serve Python, the CLI and HTTP alike."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """A recording or an option was refused. The message names the cause and the way out."""


class ModelError(InputError):
    """The model that was asked for cannot be had or cannot run here."""


class TooLargeError(InputError):
    """An input is past the limit on its size."""


class DiskFullError(OSError):
    """A write failed for want of room. `filename` is a folder on that disk."""

    def __str__(self) -> str:
        return (
            f"The disk that holds {self.filename} is full. Make room, or choose another place: "
            "for temporary files, with TMPDIR."
        )


class StoreError(OSError):
    """A bucket is down, or this machine cannot reach it. What needs it may be tried again."""


class StoreRefusedError(OSError):
    """A bucket answers, and will not take a write: trying again would not help."""


class RepairWarning(RuntimeWarning):
    """One of a summary's `warnings`, as Python raises it."""


def suggest(name: str, known: Iterable[str], likeness: float = 0.4) -> str:
    """Return " Did you mean 'X'?" for the nearest known name, if it is so alike, from 0 to 1."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    nearest = get_close_matches(name.casefold(), by_folded, n=1, cutoff=likeness)
    return f" Did you mean {by_folded[nearest[0]]!r}?" if nearest else ""
