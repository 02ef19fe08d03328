"""What a finished job says about itself. Fields may be added; none is ever renamed or removed."""

from typing import Annotated

from pydantic import AfterValidator, BaseModel, Field

MOST_SPANS = 1000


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


class Rebuilt(Cells):
    whole: bool
    added: bool = False
    expected_nmse: float | None = Field(None, description="0 is perfect; 1 is a guess.")
    expected_uv: float | None = Field(None, description="Root mean square error, in µV.")
    still_bad: bool = Field(False, description="Filled, but too doubtful to leave `bads`.")


class Left(Cells):
    reason: str


class Suspect(Cells):
    kind: str
    reason: str
    repaired: bool
    # Summaries of 0.1.0 lack it, and had spans of one kind only.
    whole: bool = Field(default_factory=lambda given: given.get("kind") != "bursts")


# JSON has no infinity, and a corrupt sample can give one.
Finite = Annotated[float, AfterValidator(lambda value: value if value < 1e30 else 1e30)]


class Score(BaseModel):
    nmse: Finite
    uv: Finite


class Check(BaseModel):
    """How well each model rebuilt good cells that were hidden from it."""

    windows: int
    channels: list[str]
    scores: dict[str, Score]
    skipped: dict[str, str] = Field({}, description="Models that `best` could not try, and why.")


class Summary(BaseModel):
    message: str
    version: str
    model: str
    precision: str
    weights_sha256: str | None = None
    rebuilt: list[Rebuilt] = []
    left: list[Left] = []
    left_epochs: list[int] = Field([], description="Epochs with too little left to be filled.")
    passed: dict[str, str] = Field({}, description="Channels neither rebuilt nor used, and why.")
    suspects: list[Suspect] = []
    check: Check | None = None
    measured_channels: int = Field(description="Recorded and not rebuilt: the rank to give ICA.")
    windows: int | None = Field(None, description="Rows in a `preprocess` or `embed` result.")
    warnings: list[str] = []
    notes: list[str] = []
