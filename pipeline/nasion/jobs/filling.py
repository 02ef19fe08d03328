"""Read a segment with its margins and fill it, as every job on a recording begins by doing."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np
import pyarrow as pa

from nasion import spans
from nasion.dsp import Segment, Signal, cut_segments, levels_in, segment_seconds
from nasion.jobs.kind import Crew, Prepared, Work
from nasion.jobs.survey import Survey
from nasion.jobs.workspace import Workspace
from nasion.models import FilledSegment, Filler, Model, Scalp, fill, margin
from nasion.options import Options

DEVIATION = "deviation"  # its series


@dataclass(frozen=True, eq=False)
class Filling:
    """A model fitted to a recording, and the signal to fill with it."""

    signal: Signal
    scalp: Scalp
    filler: Filler
    lists_bursts: bool  # as no search went before
    reach: int  # samples that are read on either side

    @classmethod
    def of(cls, signal: Signal, scalp: Scalp, model: Model, options: Options) -> Self:
        filler = model.fit(scalp, options)
        return cls(signal, scalp, filler, not options.detect, margin(filler, scalp.kriging))

    def fill(self, segment: Segment, model: Model, beyond: int = 0) -> FilledSegment:
        """The fill holds for the model's margins and `beyond` more samples on either side."""
        kriging, (low, high) = self.scalp.kriging, segment.extent
        before, after = model.margins(segment, kriging.sensors.sfreq)
        reach = self.reach + beyond
        first = max(low, segment.start - before - reach)
        data = self.signal.read(segment.piece, first, min(high, segment.stop + after + reach))
        pieces = list(pairwise([segment.piece[0], *segment.cuts, segment.piece[1]]))

        def shift_of(number: int) -> np.ndarray | None:
            if self.scalp.n_pieces == 1:
                return None
            return kriging.shift_to(levels_in(self.signal, pieces[number], kriging.sensors.sfreq))

        cuts = [cut - first for cut in segment.cuts]
        own = slice(segment.start - first, segment.stop - first)
        needed = None if before or after or beyond else own
        filled = fill(
            self.filler, data, first - low, kriging, self.lists_bursts, cuts, shift_of, needed
        )
        found = spans.merge(filled.rebuilt, filled.bridged), filled.bridged
        marked, bridged = (spans.shift(cells, first) for cells in found)
        met = {cause: spans.shift(cells, first) for cause, cells in filled.bursts.items()}
        return FilledSegment(segment, first, filled.data, marked, bridged, met)


def with_deviation(survey: Survey, models: list[Model], options: Options, crew: Crew) -> Survey:
    """Take one more pass over the recording, if a model is scaled by all of it."""
    model = next((model for model in models if model.needs_deviation), None)
    if model is None:
        return survey
    sfreq = survey.sensors.sfreq
    size = segment_seconds(len(survey.sensors.names), sfreq)
    work = _Squares(
        model=model,
        segments=cut_segments(survey.signal, survey.pieces, sfreq, size),
        filling=Filling.of(survey.signal, survey.scalp, model, options),
        rejected=spans.on_rows([0], survey.rejected),
    )
    crew.store({DEVIATION: work})
    deviation = crew.call("measure", _deviation, crew.workspace, len(work.segments))
    return replace(survey, scalp=survey.scalp._replace(deviation=deviation))


@dataclass(frozen=True, eq=False, kw_only=True)
class _Squares(Work):
    filling: Filling
    rejected: np.ndarray

    def prepare(self, number: int) -> Prepared:
        segment = self.segments[number]
        own = spans.subtract(spans.on_rows([0], [(segment.start, segment.stop)]), self.rejected)
        filled = self.filling.fill(segment, self.model)
        return Prepared(None, self.model.squares(self.filling.scalp, filled, own))

    def finish(self, number: int, prepared: Prepared, outputs: list[np.ndarray]) -> pa.RecordBatch:
        return pa.record_batch({"sums": np.array(prepared.draft, float)})


def _deviation(workspace: Workspace, count: int) -> float:
    sums = sorted(workspace.load(DEVIATION, number)["sums"].to_pylist() for number in range(count))
    squares, cells = np.sum(sums, axis=0)
    return float(np.sqrt(squares / max(cells, 1)))
