"""Every option of a job, defined once for Python, the CLI, the REST form and the web page."""

import hashlib
import io
import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple, Self, get_args

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetPydanticSchema,
    PlainSerializer,
    SerializationInfo,
    ValidationError,
    ValidationInfo,
    WrapValidator,
    field_validator,
)

from nasion.errors import InputError, suggest

if TYPE_CHECKING:
    import mne
    import numpy as np

Kind = Literal["reconstruct", "detect", "preprocess", "embed"]
Precision = Literal["auto", "float32", "bfloat16", "int8"]
DetectKind = Literal[
    "flat", "saturated", "noisy", "bridged", "unrelated", "bursts", "drift", "reference", "hum"
]
DETECT_KINDS: tuple[DetectKind, ...] = get_args(DetectKind)
DEFAULT_DETECT_KINDS: tuple[DetectKind, ...] = tuple(x for x in DETECT_KINDS if x != "hum")
#: The options whose value may name a file.
FILE_OPTIONS = ("montage", "channels", "mask", "marks", "calibration")

_SECONDS = r"\s*((?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)\s*"
_SPAN = re.compile(rf"{_SECONDS}[-–]{_SECONDS}(?::(.+))?")
# In place of pydantic's own messages, by its types of error.
_PLAIN_WORDS = {
    **dict.fromkeys(("int_parsing", "int_from_float", "int_type"), "give a whole number"),
    **dict.fromkeys(("float_parsing", "float_type"), "give a number, with a point for decimals"),
    **dict.fromkeys(("bool_parsing", "bool_type"), "give true or false"),
    "int_parsing_size": "give a smaller number",
    "finite_number": "give a finite number",
    "greater_than": "give more than {gt:g}",
    "greater_than_equal": "give {ge:g} or more",
    "less_than": "give less than {lt}",
    "less_than_equal": "give {le:g} or less",
    "literal_error": "give {expected}",
}
# What to say instead where Python gives an option an object of the wrong type.
_WANTED = {
    **dict.fromkeys(
        ("bad_channels", "exclude", "add_channels"), "give channels' names, such as ['Cz', 'Pz']"
    ),
    "bad_spans": "give a list of (start, stop, channel), in seconds and with one channel each",
    "channels": "give a list of names in the order wanted, a montage's name or a DigMontage",
    "montage": "give a montage's name, a file's path or a DigMontage",
    "mask": "give an array of booleans, or the path of a .npz file",
    "marks": "give a table of marks: its path, a DataFrame, an Arrow table or detect's findings",
    "channel_delays": "give samples by channel, such as {'Cz': 3}",
    "calibration": "give what calibrate returned, its file, or a recording",
    "model": "give a model's name, or a checkpoint's folder",
}
#: MNE's names for what an option here does.
_MNE_NAMES = {"bads": "bad_channels", "picks": "channels"}


class Span(NamedTuple):
    """Seconds from the file's first sample, on one channel or, without one, on all."""

    start: float
    stop: float
    channel: str | None = None


class DrawSettings(NamedTuple):
    """The options that only a draw uses, with their defaults."""

    steps: int = 50
    sampler: str = "euler"
    seed: int = 0


@dataclass(frozen=True)
class GivenMask:
    """A mask that was given as an array. In JSON, such as in the provenance, it is its digest."""

    flags: "np.ndarray" = field(compare=False)  # bool, of two dimensions
    digest: str

    def __str__(self) -> str:
        return f"array {list(self.flags.shape)}, SHA-256 {self.digest}"

    def as_npz(self) -> bytes:
        import numpy as np  # `nasion --help` needs this module, but not NumPy

        np.savez_compressed(file := io.BytesIO(), mask=self.flags)
        return file.getvalue()


@dataclass(frozen=True)
class GivenMontage:
    """A montage that was given as MNE's object. In JSON it is a digest of its positions."""

    positions: "mne.channels.DigMontage"

    def __str__(self) -> str:
        return f"DigMontage {_short_digest(self.as_tsv())}"

    def as_tsv(self) -> bytes:
        read = self.positions.get_positions()
        points = read["ch_pos"] | {
            x: read[x] for x in ("nasion", "lpa", "rpa") if read[x] is not None
        }
        rows = [
            ["name", *"xyz"],
            *([name, *map(str, xyz.tolist())] for name, xyz in points.items()),
        ]
        return "".join("\t".join(row) + "\n" for row in rows).encode()


@dataclass(frozen=True)
class GivenMarks:
    """A table of marks that was given as an object, or dealt out. In JSON it is its digest."""

    tsv: bytes

    def __str__(self) -> str:
        return f"SHA-256 {_short_digest(self.tsv)}"


@dataclass(frozen=True, eq=False)
class GivenCalibration:
    """A calibration, or its recording, that was given as an object. In JSON it is its type."""

    source: Any  # a CalibrationFit, a Raw or an Epochs
    type_name: str

    def __str__(self) -> str:
        return f"<{self.type_name}>"


def _short_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _parse_mask(value: Any) -> Any:
    if not (isinstance(value, list | tuple) or hasattr(value, "__array__")):
        return value
    import numpy as np

    try:
        given = np.asarray(value)
    except ValueError:
        raise ValueError("give an array whose rows are all as long") from None
    if given.ndim != 2 or not (given.dtype == bool or np.isin(given, (0, 1)).all()):
        raise ValueError(
            "give booleans, channel by sample or epoch by channel, such as autoreject's "
            f"log.labels > 0. This array is {given.dtype} {list(given.shape)}"
        )
    flags = given.astype(bool)  # a copy, since a job may outlast the call
    return GivenMask(flags, _short_digest(np.packbits(flags).tobytes()))


def _parse_montage(value: Any) -> Any:
    return GivenMontage(value.copy()) if hasattr(value, "get_positions") else value


def _parse_channels(value: Any) -> Any:
    value = _as_python(value)
    if isinstance(value, list | tuple) and all(isinstance(name, str) for name in value):
        return ",".join(value) or None
    return _parse_montage(value)


def _parse_marks(value: Any) -> Any:
    if not hasattr(value, "__arrow_c_stream__"):  # as the tables of pandas and polars have too
        return value
    import pyarrow as pa
    from pyarrow import csv

    csv.write_csv(pa.table(value), file := io.BytesIO(), csv.WriteOptions(delimiter="\t"))
    return GivenMarks(file.getvalue())


def _as_python(value: Any) -> Any:
    """Turn NumPy's arrays and scalars into lists, strings and numbers."""
    return value.tolist() if hasattr(value, "tolist") else value


def _file_or_object(kind: type) -> GetPydanticSchema:
    """Declare an option that names a file or, in Python only, holds an object of this kind.

    Forms and JSON schemas see only the name.
    """

    def validate(value: Any, as_name: Callable[[Any], Any]) -> Any:
        return value if isinstance(value, kind) else as_name(value)

    def serialise(value: Any, info: SerializationInfo) -> Any:
        return str(value) if info.mode_is_json() and value is not None else value

    schema = Annotated[NameOrPath | None, WrapValidator(validate), PlainSerializer(serialise)]
    return GetPydanticSchema(lambda _, build: build(schema))


def _parse_kinds(value: Any) -> Any:
    kinds = DEFAULT_DETECT_KINDS if value is None else _parse_list(value)
    if isinstance(kinds, Collection) and "doubtful" in kinds:
        raise ValueError("what is doubtful may be brain, so only a mark of your own repairs it")
    return kinds


def _parse_list(value: Any) -> Any:
    if isinstance(value, str):
        return [item.strip() for item in value.split(",") if item.strip()]
    return [] if value is None else value


def _parse_spans(value: Any) -> Any:
    if hasattr(value, "onset"):
        raise ValueError("put annotations on the recording instead, with its set_annotations")
    is_one = isinstance(value, tuple | list) and len(value) > 1 and isinstance(value[0], Real)
    return [value] if is_one else _parse_list(value)


def _parse_span(value: Any) -> Any:
    if not isinstance(value, str):
        return _as_python(value)
    if match := _SPAN.fullmatch(value):
        return match.groups()
    raise ValueError(f"{value!r} is not a span: write seconds as 10-12.5, or 10-12.5:Fp1")


def _parse_delays(value: Any) -> Any:
    if not isinstance(value, str | list | tuple | None):
        return value
    pairs = [str(item).rpartition(":") for item in _parse_list(value)]
    if not all(name for name, _, _ in pairs):
        raise ValueError("write each delay as channel:samples, such as Cz:3,Pz:-2")
    delays = {name.strip(): lag for name, _, lag in pairs}
    if len(delays) < len(pairs):
        raise ValueError("a channel is named twice: give each one delay")
    return delays


def _parse_notch(value: Any) -> Any:
    if value is None or isinstance(value, bool):
        return "auto" if value else "none"
    return f"{value:g}" if isinstance(value, Real) else value


def _path_text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


Names = Annotated[list[str], BeforeValidator(_parse_list)]
OneSpan = Annotated[Span, BeforeValidator(_parse_span)]
NameOrPath = Annotated[str, BeforeValidator(_path_text)]
MontageOption = Annotated[
    str | GivenMontage | None, _file_or_object(GivenMontage), BeforeValidator(_parse_montage)
]
ChannelsOption = Annotated[
    str | GivenMontage | None, _file_or_object(GivenMontage), BeforeValidator(_parse_channels)
]
MarksOption = Annotated[
    str | GivenMarks | None, _file_or_object(GivenMarks), BeforeValidator(_parse_marks)
]
MaskOption = Annotated[
    str | GivenMask | None, _file_or_object(GivenMask), BeforeValidator(_parse_mask)
]
CalibrationOption = Annotated[str | GivenCalibration | None, _file_or_object(GivenCalibration)]


class Options(BaseModel):
    """What every kind of job takes: the model, and how to read and mark the recording."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    model: NameOrPath = Field("zuna1.1", description="zuna1.1, zuna1 or a ZUNA checkpoint.")
    bad_channels: Names = Field(
        [],
        description="Channels to rebuild, besides those that the file marks as bad. In a bipolar "
        "recording, an electrode stands for all its channels.",
        examples=["Cz,Pz"],
    )
    bad_spans: Annotated[list[OneSpan], BeforeValidator(_parse_spans)] = Field(
        [],
        description="Times to rebuild, in seconds from the first sample.",
        examples=["10-12.5:Fp1,40-41"],
    )
    exclude: Names = Field(
        [], description="Channels that are neither rebuilt nor used.", examples=["M1,M2"]
    )
    add_channels: Names = Field(
        [],
        description="Electrodes that were not recorded, by standard name, or a montage's name.",
        examples=["Oz,POz"],
    )
    channels: ChannelsOption = Field(
        None,
        description="Give back exactly these EEG channels, in this order: a list, a montage's name "
        "or a positions file. What is missing is added.",
        examples=["biosemi32"],
    )
    montage: MontageOption = Field(
        None,
        description="Positions: one of MNE's built-in montages, or a positions file.",
        examples=["biosemi64"],
    )
    mask: MaskOption = Field(
        None,
        description="Samples to rebuild, as a .npz file of booleans: channel by sample, "
        "epoch by channel, or a mask file of ZUNA.",
    )
    marks: MarksOption = Field(
        None, description="A table from `nasion detect`, as a person has edited it."
    )
    sfreq: float | None = Field(None, gt=0, description="Sampling rate of a CSV file, in Hz.")
    unit: Literal["V", "mV", "uV"] | None = Field(
        None, description="Unit of channels whose file or stream states none."
    )
    channel_delays: Annotated[dict[str, int], BeforeValidator(_parse_delays)] = Field(
        {}, description="Samples by which channels lag the others.", examples=["C3:4,C4:4"]
    )
    detect: bool = Field(False, description="Also mark the channels and bursts that look broken.")
    detect_kinds: Annotated[list[DetectKind], BeforeValidator(_parse_kinds)] = Field(
        list(DEFAULT_DETECT_KINDS),
        description="The kinds of fault that detect repairs. Hum is repaired only if you name it.",
        examples=["flat,saturated"],
    )
    reject: bool = Field(
        False,
        description="Annotate as bad the stretches that are lost or loud. Without this, detect "
        "rejects only what is lost, since a seizure is loud too.",
    )
    max_rebuilt: float | None = Field(
        None,
        ge=0,
        le=1,
        description="Refuse a recording of which a larger share of the channels is bad.",
        examples=["0.2"],
    )

    @property
    def acting_kinds(self) -> list[str]:
        """The kinds of fault that are repaired, and of stretch that are rejected, once found."""
        found = [*self.detect_kinds, "lost"] if self.detect else []
        return [*found, "lost", "loud"] if self.reject else found

    @field_validator("detect")
    @classmethod
    def _not_with_marks(cls, detect: bool, info: ValidationInfo) -> bool:
        if detect and info.data.get("marks"):
            raise ValueError("it would also repair what marks says no to. Give one of them")
        return detect

    @field_validator("bad_spans")
    @classmethod
    def _run_forwards(cls, spans: list[Span]) -> list[Span]:
        for start, stop, _ in spans:
            if not 0 <= start < stop:
                raise ValueError(
                    f"{start:g}-{stop:g} must start at 0 or later, and before it stops"
                )
        return spans

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Build options from Python values or their text forms, or raise an InputError."""
        require_known(values, cls.model_fields)
        try:
            return cls.model_validate(dict(values))
        except ValidationError as error:
            raise InputError(_in_plain_words(error.errors()[0])) from None


class RepairOptions(Options):
    """Options of a `reconstruct` job."""

    model: NameOrPath = Field(
        "kriging", description="kriging, spline, best, zuna1.1, zuna1 or a ZUNA checkpoint."
    )
    mode: Literal["repair", "denoise"] = Field(
        "repair", description="Replace the marked samples, or all EEG with ZUNA's reconstruction."
    )
    fill: Literal["scaled", "mean", "draw", "matrix"] | None = Field(
        None,
        description="scaled, the default, for averages and spectra; mean for the closest waveform, "
        "and the spline's default; draw for connectivity; matrix for ICA.",
    )
    calibration: CalibrationOption = Field(
        None,
        description="A calibration's file, or a recording of the same head in which the bad "
        "channels still worked.",
    )
    check: bool = Field(
        True, description="Hide some good samples and rebuild them too, to estimate the error."
    )
    max_error: float = Field(
        0.8,
        ge=0,
        description="A channel whose expected error (NMSE) is higher is rebuilt, but stays bad.",
    )
    annotate: bool = Field(
        True, description="Add annotations to the output that say what was rebuilt."
    )
    steps: int | None = Field(
        None,
        ge=1,
        description="Steps of ZUNA's draw: 50 by default. With no fill, asks for a draw.",
    )
    sampler: Literal["euler", "adams"] | None = Field(
        None,
        description="For ZUNA's draw: its own euler, the default, or adams, which is of second "
        "order at the same cost. With no fill, asks for a draw.",
    )
    seed: int | None = Field(
        None,
        ge=0,
        lt=2**63,
        description="Seed of a draw: 0 by default. With ZUNA and no fill, asks for a draw.",
    )

    @property
    def given_for_a_draw(self) -> list[str]:
        """Which of `steps`, `sampler` and `seed` were given."""
        return [name for name in DrawSettings._fields if getattr(self, name) is not None]

    @property
    def draw(self) -> DrawSettings:
        return DrawSettings(**{name: getattr(self, name) for name in self.given_for_a_draw})


class DetectOptions(Options):
    """Options of a `detect` job."""

    model: Literal["kriging"] = Field("kriging", description="The verdict is that of its repair.")
    detect: bool = Field(True, description="A detect job always does.")

    @property
    def as_repair(self) -> RepairOptions:
        """The options of the repair whose verdict it gives."""
        return RepairOptions.parse(dict(self) | {"detect": True})


class CalibrateOptions(Options):
    """Options of `calibrate`."""

    model: Literal["kriging"] = Field("kriging", description="Only kriging can be calibrated.")


class WindowOptions(Options):
    """Options of a `preprocess` job."""

    stride: float = Field(
        5.0, ge=0.125, le=3600, description="Seconds from one 5 s window's start to the next."
    )
    tail: Literal["recipe", "pad", "drop"] = Field(
        "recipe",
        description="Treat a short last window as the model's training did, pad it, or drop it.",
    )
    notch: Annotated[Literal["auto", "50", "60", "none"], BeforeValidator(_parse_notch)] = Field(
        "auto",
        description="Mains hum to remove, in Hz. auto: where it is over a tenth of a channel's "
        "power.",
    )


class EmbedOptions(WindowOptions):
    """Options of an `embed` job."""

    pool: Literal["token", "channel", "window"] = Field(
        "token", description="One latent per token, or their mean per channel or per window."
    )
    latents: Literal["float32", "int8"] = Field("float32", description="How latents are stored.")


OPTIONS: dict[Kind, type[Options]] = {
    "reconstruct": RepairOptions,
    "detect": DetectOptions,
    "preprocess": WindowOptions,
    "embed": EmbedOptions,
}


def _in_plain_words(fault: Mapping[str, Any]) -> str:
    """Word one of pydantic's errors."""
    name, given = fault["loc"][0], fault["input"]
    if fault["type"] == "value_error":
        return f"Option {name}: {fault['ctx']['error']}."
    wanted = _PLAIN_WORDS.get(fault["type"], "").format(**fault.get("ctx", {}))
    is_plain = isinstance(given, str | Real | list | tuple | set | dict | None)
    shown = f"{given!r:.80}" if is_plain else f"this {type(given).__name__}"
    return f"Option {name}: {wanted or _WANTED.get(name, fault['msg'])}, not {shown}."


def require_known(names: Iterable[str], known: Collection[str]) -> None:
    """Refuse an unknown option. Name the jobs that do take it, or else the nearest known one."""
    for name in names:
        if name in known:
            continue
        if takers := [kind for kind, model in OPTIONS.items() if name in model.model_fields]:
            raise InputError(f"Unknown option {name!r} here. It is one of {takers[0]}'s.")
        hint = suggest(_MNE_NAMES.get(name, name), known, likeness=0.6)
        raise InputError(f"Unknown option {name!r}.{hint}")


def spell(value: Any) -> str:
    """Return an option's value as a form or a command line spells it."""
    match value:
        case Span(start, stop, channel):
            return f"{start!r}-{stop!r}" + (f":{channel}" if channel else "")
        case list():
            return ",".join(map(spell, value))
        case dict():
            return ",".join(f"{name}:{delay}" for name, delay in value.items())
    return "" if value is None else str(value)


def as_text(options: Options) -> dict[str, str]:
    """Return the options that were given, as text."""
    return {name: spell(getattr(options, name)) for name in sorted(options.model_fields_set)}
