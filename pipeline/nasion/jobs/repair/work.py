"""A repair's segments: fill the marked cells and, where a network corrects them, add its change."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from nasion import spans
from nasion.datasets import WINDOWS, Found, cell_batch, to_batch, window_row
from nasion.dsp import Segment, Signal
from nasion.jobs.filling import Filling
from nasion.jobs.kind import Prepared, Sampling, Work
from nasion.jobs.repair.expected import expect_of_segment
from nasion.models import Correction, Draw, FilledSegment, Kriging, Model, Scalp
from nasion.options import RepairOptions

TRIAL_MARGIN = 0.5  # seconds


class Draft(NamedTuple):
    """A segment as it was filled."""

    rows: np.ndarray
    data: np.ndarray  # [rows, the segment's samples]
    found: Found  # in aligned samples
    correction: Correction | None
    figures: np.ndarray  # [rebuilt spans, sums], of what to expect


@dataclass(frozen=True, eq=False, kw_only=True)
class RepairWork(Work):
    filling: Filling
    denoises: bool
    unfilled: np.ndarray  # spans of row 0: times at which marked cells come back as recorded
    judge: Kriging | None = None  # says what to expect of each span
    draw: Draw | None = None

    @classmethod
    def of(
        cls,
        signal: Signal,
        scalp: Scalp,
        segments: list[Segment],
        model: Model,
        options: RepairOptions,
        unfilled: Iterable = (),
    ) -> Self:
        return cls(
            model=model,
            segments=segments,
            sampling=Sampling(options.steps, options.sampler),
            seed=options.seed,
            filling=Filling.of(signal, scalp, model, options),
            denoises=options.mode == "denoise",
            unfilled=spans.on_rows([0], unfilled),
        )

    def as_result(self, options: RepairOptions) -> Self:
        """Add what the job's result needs, and the self-check's trials of the mean do not."""
        scalp = self.filling.scalp
        judge = scalp.kriging.as_matrix() if options.fill == "matrix" else scalp.kriging
        draw = self.model.draw(scalp, options.seed) if options.fill == "draw" else None
        return replace(self, judge=judge if options.check and judge.learnt else None, draw=draw)

    def as_trial(self) -> Self:
        """A trial need not meet a next segment, nor list bursts, so it reads little more."""
        reach = round(TRIAL_MARGIN * self.filling.scalp.kriging.sensors.sfreq)
        return replace(self, filling=replace(self.filling, lists_bursts=False, reach=reach))

    def prepare(self, number: int) -> Prepared:
        segment, signal, scalp = self.segments[number], self.filling.signal, self.filling.scalp
        filled = self.filling.fill(segment, self.model, self.draw.margin if self.draw else 0)
        left = self._left_alone(filled)
        marked = wanted = spans.subtract(filled.marked, left)
        if self.denoises:
            everything = [(filled.first, filled.first + filled.data.shape[1])]
            wanted = spans.subtract(spans.on_rows(range(len(filled.data)), everything), left)
        found = Found(rebuilt=wanted, marked=marked, left=left, bursts=filled.bursts).map(
            lambda x: signal.recorded(segment.piece, spans.clip(x, segment.start, segment.stop))
        )
        rows = np.unique(found.rebuilt[:, 0])
        figures = np.empty((len(found.rebuilt), 0))
        if self.judge and len(rows):
            figures = expect_of_segment(self.judge, signal, filled, found.rebuilt)
        if self.draw and len(rows):
            cells = spans.to_mask(spans.shift(filled.marked, -filled.first), filled.data.shape)
            self.draw.add(filled.data, cells, filled.first, segment.extent[0])
        data = filled.data[rows, segment.start - filled.first : segment.stop - filled.first]
        windows, correction = (
            self.model.correct(scalp, filled, wanted, found.rebuilt) if len(rows) else ([], None)
        )
        table = [window_row(window, scalp.kriging.sensors) for window in windows]
        batch = to_batch(table, WINDOWS) if table else None
        return Prepared(batch, Draft(rows, data, found, correction, figures))

    def finish(self, number: int, prepared: Prepared, outputs: list[np.ndarray]) -> pa.RecordBatch:
        rows, data, found, correction, figures = prepared.draft
        data = data + correction.change(outputs) if correction else data
        within = spans.shift(found.rebuilt, -self.segments[number].start)
        within[:, 0] = rows.searchsorted(within[:, 0])
        samples = [data[row, start:stop] for row, start, stop in within.tolist()]
        on_own_clocks = found.map(lambda x: spans.shift(x, self.filling.signal.delays))
        names = self.filling.scalp.kriging.sensors.names
        return cell_batch(names, samples, figures, on_own_clocks)

    def _left_alone(self, filled: FilledSegment) -> np.ndarray:
        """Where every channel is marked, only a short gap can be filled, and only by a network.

        Nor is an epoch filled of which too little is left.
        """
        scalp = self.filling.scalp
        longest = round(self.model.longest_blackout * scalp.kriging.sensors.sfreq)
        row, start, stop = filled.bridged.T
        # An added electrode has no samples of its own to come back as.
        left = filled.bridged[(stop - start > longest) & (row < scalp.n_recorded)]
        if not len(epochs := spans.clip(self.unfilled, *filled.segment.piece)):
            return left
        own = spans.on_rows(range(scalp.n_recorded), epochs[:, 1:])
        elsewhere = spans.subtract(filled.marked, spans.shift(own, -self.filling.signal.delays))
        return spans.merge(left, spans.subtract(filled.marked, elsewhere))
