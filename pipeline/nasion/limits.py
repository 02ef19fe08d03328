"""The limits on a job's size: one set, for Python, the command and the service.

A damaged header can promise years of samples in a file of 100 kB. Each limit is therefore checked
before anything is allocated for what it counts, and lies well beyond any real recording.

The limits in force are the process's NASION_* variables, so its threads and the processes that it
starts all see the same. They are no options of a job, so a server's client cannot change them.
"""

import os
from collections.abc import Iterable
from functools import cache

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from nasion.errors import InputError, TooLargeError, suggest

MEGABYTE = 1_000_000
#: An archive that unpacks to less than this is harmless, however small it was.
HARMLESS_UNPACKED_BYTES = 500 * MEGABYTE


class Limits(BaseModel):
    """Each field is also a flag of the command and a variable: --max-hours, NASION_MAX_HOURS."""

    model_config = ConfigDict(frozen=True)

    max_channels: int = Field(1024, ge=1, description="EEG channels that a job works on.")
    max_sfreq: float = Field(100_000, gt=0, description="Highest sampling rate, in Hz.")
    min_sfreq: float = Field(10, gt=0, description="Lowest sampling rate, in Hz.")
    max_hours: float = Field(336, gt=0, description="Length of a recording.")
    max_spans: int = Field(
        100_000, ge=0, description="Spans that are marked or NaN, each channel's counted apart."
    )
    max_steps: int = Field(1000, ge=1, description="Steps of ZUNA's sampler.")
    max_zip_members: int = Field(4000, ge=1, description="Files and folders in a zip.")
    max_unpacked_mb: int = Field(50_000, ge=1, description="What compressed files unpack to.")
    max_compression: float = Field(
        200, ge=1, description="Times its own size that a file may unpack to, past 500 MB."
    )


_VARIABLES = {name: f"NASION_{name.upper()}" for name in Limits.model_fields}


def current() -> Limits:
    """Return the limits in force."""
    return _from_variables(*map(os.environ.get, _VARIABLES.values()))


def set_limits(**limits: float | str) -> None:
    """Change the limits on a job's size, for this process and those that it starts.

    Parameters
    ----------
    **limits : float
        Any of max_channels, max_sfreq and min_sfreq (Hz), max_hours, max_spans, max_steps,
        max_zip_members, max_unpacked_mb and max_compression. The others stay as they are.
    """
    for name in limits.keys() - _VARIABLES.keys():
        raise InputError(f"Unknown limit {name!r}.{suggest(name, _VARIABLES)}")
    variables = as_variables(_parse(current().model_dump() | limits))
    os.environ.update({_VARIABLES[name]: variables[_VARIABLES[name]] for name in limits})


def as_variables(limits: Limits) -> dict[str, str]:
    """Return the environment in which a process on another machine has these limits."""
    return {variable: str(getattr(limits, name)) for name, variable in _VARIABLES.items()}


def require_channels(count: int) -> None:
    _require("max_channels", count, "The job has {} EEG channels")


def require_rate(sfreq: float) -> None:
    for name in ("max_sfreq", "min_sfreq"):
        _require(name, sfreq, "The sampling rate is {} Hz")


def require_duration(seconds: float) -> None:
    _require("max_hours", seconds / 3600, "The recording lasts {} hours")


def require_spans(count: int) -> None:
    """`count` may be that of a part, so that a caller can stop as soon as it is too high."""
    _require("max_spans", count, "At least {} spans are marked or not finite")


def require_steps(count: int) -> None:
    _require("max_steps", count, "The sampler is to take {} steps")


def require_zip_members(count: int) -> None:
    _require("max_zip_members", count, "The zip has {} members", TooLargeError)


def require_unpacked(sizes: Iterable[int], packed_bytes: int | None = None) -> int:
    """Add up the bytes that something unpacks to, and stop as soon as they are too many.

    `packed_bytes` is its size on disk. Leave it out for a mask, which rightly shrinks to nothing.
    """
    total = 0
    for size in sizes:
        total += size
        said = "Once decompressed, the input takes at least {}"
        _require("max_unpacked_mb", total / MEGABYTE, f"{said} MB", TooLargeError)
        if packed_bytes and total > HARMLESS_UNPACKED_BYTES:
            times = round(total / packed_bytes, 1)
            _require("max_compression", times, f"{said} times its size", TooLargeError)
    return total


def _require(name: str, value: float, finding: str, error: type[InputError] = InputError) -> None:
    limit, is_lower = getattr(current(), name), name.startswith("min")
    if value < limit if is_lower else value > limit:
        raise error(
            f"{finding.format(f'{value:,.10g}')}, which is past the limit of {limit:,.10g}. If "
            f"that is no mistake, {'lower' if is_lower else 'raise'} the limit with "
            f"--{name.replace('_', '-')}, {_VARIABLES[name]} or nasion.set_limits({name}=…). "
            "A server's limits are those of its `nasion serve`."
        )


@cache
def _from_variables(*values: str | None) -> Limits:
    return _parse({name: value for name, value in zip(_VARIABLES, values, strict=True) if value})


def _parse(values: dict[str, object]) -> Limits:
    try:
        return Limits.model_validate(values)
    except ValidationError as error:
        fault = error.errors()[0]
        raise InputError(f"The limit {fault['loc'][0]}: {fault['msg']}.") from None
