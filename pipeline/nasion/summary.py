"""What a finished job says about itself. Fields may be added; none is ever renamed or removed."""

from typing import Annotated, Literal, NamedTuple, Self, get_args

from pydantic import AfterValidator, BaseModel, Field
from pydantic.json_schema import SkipJsonSchema

#: A summary lists at most this many spans of one channel. It counts all of them.
MOST_SPANS = 1000
#: The frequency bands, in Hz, for which errors and power are estimated.
BANDS = {"delta": (1, 4), "theta": (4, 8), "alpha": (8, 13), "beta": (13, 30), "gamma": (30, 45)}
#: The highest NMSE of each word for a repair. They are a reading aid, not a clinical standard.
GRADES = {"close": 0.2, "fair": 0.5, "rough": 0.8, "little better than a guess": float("inf")}
Verdict = Literal["good", "check", "unusable"]
VERDICTS: tuple[Verdict, ...] = get_args(Verdict)

# JSON has no infinity, and a corrupt sample can give one.
Finite = Annotated[float, AfterValidator(lambda value: value if value < 1e30 else 1e30)]


class ChannelSpans(BaseModel):
    """Some samples of one channel, as spans. A span is a run of consecutive samples."""

    channel: str
    seconds: float
    n_spans: int
    spans: list[tuple[int, int]] = Field(
        description=f"First sample and the one after the last, for up to {MOST_SPANS} spans."
    )
    epochs: list[int] | None = Field(
        None,
        description="For a recording in epochs: those that hold these samples, counted from 0.",
    )


class Band(BaseModel):
    """What to expect of a rebuilt channel in one frequency band."""

    expected_nmse: Finite
    expected_power: Finite = Field(description="The rebuilt power divided by the true power.")


class Rebuilt(ChannelSpans):
    """What was rebuilt of one channel, in one band or in all. Estimates are of its worst span."""

    whole: bool = Field(description="All of it was rebuilt, except where every channel was marked.")
    added: bool = Field(False, description="The electrode was not recorded.")
    hertz: tuple[float, float] | None = Field(
        None,
        description="The band that was rebuilt, and that the estimates describe. The other "
        "frequencies are as recorded. Null if all were rebuilt.",
    )
    expected_nmse: float | None = Field(
        None, description="Normalised mean squared error: 0 is perfect, and 1 is a guess."
    )
    expected_uv: float | None = Field(None, description="Root mean square error, in µV.")
    span_nmse: list[float] = Field([], description="The expected NMSE of each of `spans`.")
    worst_span: tuple[int, int] | None = Field(
        None,
        description="The span with the highest expected error, even if it is not listed. Of a long "
        "span whose neighbours are marked for a while, it is the worst two seconds.",
    )
    bands: dict[str, Band] = Field(
        {}, description="Delta to gamma, as far as the sampling rate reaches."
    )
    still_bad: bool = Field(
        False, description="Rebuilt, but still marked bad: its error is above `max_error`."
    )

    @property
    def replaced(self) -> bool:
        """Whether nothing recorded is left of the channel: at no time, and at no frequency."""
        return self.whole and self.hertz is None

    @property
    def label(self) -> str:
        """The channel's name, with the band if only that was rebuilt."""
        return self.channel + (" ({:g}–{:g} Hz)".format(*self.hertz) if self.hertz else "")


class Left(ChannelSpans):
    """Marked samples that could not be rebuilt, and came back as they were recorded."""

    reason: str


class Suspect(ChannelSpans):
    """Samples that look broken: a whole channel, or some spans of it.

    Where channels are pairs of electrodes, `channel` may name an electrode.
    """

    channels: list[str] = Field(
        default_factory=lambda given: [given.get("channel")],
        description="The channels that show it.",
    )
    kind: str
    reason: str
    repaired: bool
    # Summaries of 0.1.0 lack it, and had spans of one kind only.
    whole: bool = Field(default_factory=lambda given: given.get("kind") != "bursts")
    hertz: tuple[float, float] | None = Field(
        None, description="The lowest and highest frequency that is spoiled, or null for all."
    )


class Stretch(BaseModel):
    """A time in which many channels are wrong at once."""

    start: float = Field(description="Seconds from the first sample, with epochs end to end.")
    stop: float
    epoch: int | None = Field(None, description="For a recording in epochs, counted from 0.")
    kind: str = Field(
        description="lost: too few sound channels to repair from. loud: far louder than usual "
        "across the cap, as in a movement or a seizure."
    )
    reason: str
    marked: bool = Field(description="Whether it is rejected.")


class Place(BaseModel):
    """Where to look for one of a verdict's reasons."""

    channel: str | None = None
    start: float | None = Field(None, description="Seconds, as for a stretch. Null for any time.")
    stop: float | None = None


class BandScore(NamedTuple):
    nmse: float
    power: float  # rebuilt power divided by true power


class Score(BaseModel):
    """One model's error in the self-check: normalised, and as a root mean square in µV."""

    nmse: Finite
    uv: Finite
    bands: SkipJsonSchema[dict[str, BandScore]] = Field({}, exclude=True)  # for `Rebuilt.bands`


class Check(BaseModel):
    """How well each model rebuilt good samples that were hidden from it."""

    windows: int
    channels: list[str]
    scores: dict[str, Score]
    skipped: dict[str, str] = Field({}, description="Models that `best` could not try, and why.")


class Output(BaseModel):
    """A format in which a repair can be written."""

    format: str = Field(description="What to give as `format`.")
    label: str
    patched: bool = Field(False, description="Whether it is the input's own file, repaired.")
    warnings: list[str] = []
    notes: list[str] = Field([], description="What it loses of this recording, or changes.")


class Calibrated(BaseModel):
    """What a calibration did for a repair."""

    weight: float = Field(description="From 0 to 1: how well it still fits the good channels.")
    seconds: float = Field(description="How much clean signal it was learnt from.")
    channels: int = Field(description="How many of this recording's channels worked in it.")
    kriged: list[str] = Field(
        description="Rebuilt channels that did not work in it, so that it could not help."
    )


class Summary(BaseModel):
    message: str
    verdict: Verdict | None = Field(
        None, description="good means that nobody need look. Summaries of 0.2.0 have none."
    )
    reasons: list[str] = Field([], description="Why the verdict is not good.")
    places: list[Place] = Field([], description="One for each reason.")
    usable: float | None = Field(
        None, description="The share of the time that is sound, or was mended."
    )
    version: str
    model: str
    fill: str | None = Field(None, description="What a repair wrote. Summaries of 0.2.0 lack it.")
    precision: str
    weights_sha256: str | None = None
    sfreq: float | None = Field(None, description="The rate at which `spans` count samples.")
    epoch_length: int | None = Field(None, description="The samples in an epoch, if it has epochs.")
    epoch_tmin: float | None = Field(
        None, description="Seconds from an epoch's event to its first sample."
    )
    rebuilt: list[Rebuilt] = []
    left: list[Left] = []
    left_epochs: list[int] = Field(
        [], description="Epochs that are rejected, or have too little left to be filled."
    )
    passed: dict[str, str] = Field({}, description="Channels neither rebuilt nor used, and why.")
    suspects: list[Suspect] = []
    stretches: list[Stretch] = []
    check: Check | None = None
    calibration: Calibrated | None = None
    measured_channels: int = Field(description="Working channels that were never rebuilt whole.")
    rank: int | None = Field(
        None,
        description="The most components to ask of ICA: `measured_channels`, less one for an "
        "average reference and for each loop of bipolar channels.",
    )
    windows: int | None = Field(None, description="Rows in a `preprocess` or `embed` result.")
    warnings: list[str] = []
    notes: list[str] = []
    outputs: list[Output] = Field(
        [], description="The formats that it can be written in. The first is `same`."
    )

    def at_rate(self, sfreq: float) -> Self:
        """Count samples at another rate, as that of a file's EEG or of its fastest signal."""
        if (ratio := sfreq / (self.sfreq or sfreq)) == 1:
            return self.model_copy(update={"sfreq": sfreq})
        summary = self.model_copy(deep=True)
        summary.sfreq = sfreq

        def moved(span: tuple[int, int]) -> tuple[int, int]:
            return round(span[0] * ratio), round(span[1] * ratio)

        for cells in (*summary.rebuilt, *summary.left, *summary.suspects):
            cells.spans = list(map(moved, cells.spans))
        for rebuilt in summary.rebuilt:
            rebuilt.worst_span = rebuilt.worst_span and moved(rebuilt.worst_span)
        return summary
