"""What a finished job says about itself. Fields may be added; none is ever renamed or removed."""

from typing import Annotated, NamedTuple, Self

from pydantic import AfterValidator, BaseModel, Field
from pydantic.json_schema import SkipJsonSchema

MOST_SPANS = 1000
BANDS = {"delta": (1, 4), "theta": (4, 8), "alpha": (8, 13), "beta": (13, 30), "gamma": (30, 45)}

# JSON has no infinity, and a corrupt sample can give one.
Finite = Annotated[float, AfterValidator(lambda value: value if value < 1e30 else 1e30)]


class Cells(BaseModel):
    """Samples of one channel."""

    channel: str
    seconds: float
    n_spans: int
    spans: list[tuple[int, int]] = Field(
        description=f"First sample and the one after the last, for up to {MOST_SPANS} stretches."
    )
    epochs: list[int] | None = Field(
        None, description="Of a recording in epochs, all that hold these samples, counted from 0."
    )


class Band(BaseModel):
    expected_nmse: Finite
    expected_power: Finite = Field(description="The written signal's power over the true one's.")


class Rebuilt(Cells):
    """A channel's figures are those of its worst span."""

    whole: bool = Field(description="No sample of it is as recorded, but where all were marked.")
    added: bool = False
    expected_nmse: float | None = Field(None, description="0 is perfect; 1 is a guess.")
    expected_uv: float | None = Field(None, description="Root mean square error, in µV.")
    span_nmse: list[float] = Field([], description="The expected NMSE of each of `spans`.")
    worst_span: tuple[int, int] | None = Field(None, description="It may be past those listed.")
    bands: dict[str, Band] = Field({}, description="Those from delta to gamma that the rate has.")
    still_bad: bool = Field(False, description="Filled, but too doubtful to leave `bads`.")


class Left(Cells):
    reason: str


class Suspect(Cells):
    kind: str
    reason: str
    repaired: bool
    # Summaries of 0.1.0 lack it, and had spans of one kind only.
    whole: bool = Field(default_factory=lambda given: given.get("kind") != "bursts")


class BandScore(NamedTuple):
    nmse: float
    power: float  # the rebuilt signal's over the true one's


class Score(BaseModel):
    nmse: Finite
    uv: Finite
    bands: SkipJsonSchema[dict[str, BandScore]] = Field({}, exclude=True)  # for `Rebuilt.bands`


class Check(BaseModel):
    """How well each model rebuilt good cells that were hidden from it."""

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
    seconds: float = Field(description="Of clean signal that it was learnt from.")
    channels: int = Field(description="Of this recording that worked in it.")
    kriged: list[str] = Field(description="Rebuilt channels that did not, so it could not help.")


class Summary(BaseModel):
    message: str
    version: str
    model: str
    precision: str
    weights_sha256: str | None = None
    sfreq: float | None = Field(None, description="The rate at which `spans` count samples.")
    rebuilt: list[Rebuilt] = []
    left: list[Left] = []
    left_epochs: list[int] = Field([], description="Epochs with too little left to be filled.")
    passed: dict[str, str] = Field({}, description="Channels neither rebuilt nor used, and why.")
    suspects: list[Suspect] = []
    check: Check | None = None
    calibration: Calibrated | None = None
    measured_channels: int = Field(description="Recorded and not rebuilt: the rank to give ICA.")
    windows: int | None = Field(None, description="Rows in a `preprocess` or `embed` result.")
    warnings: list[str] = []
    notes: list[str] = []
    outputs: list[Output] = Field([], description="Those that will work. The first is `same`.")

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
