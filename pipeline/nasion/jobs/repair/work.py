"""A repair's segments: fill the marked cells and, where a network corrects them, add its change."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from nasion import spans
from nasion.datasets import WINDOWS, Found, cell_batch, to_batch, window_row
from nasion.dsp import Segment
from nasion.jobs.filling import interpolate_for
from nasion.jobs.kind import Prepared, Sampling, Work
from nasion.models import Correction, Model, Scalp
from nasion.options import RepairOptions
from nasion.repair import RepairedSegment, Repairer


class Draft(NamedTuple):
    """A segment as it was filled."""

    rows: np.ndarray
    data: np.ndarray  # [rows, the segment's samples]
    found: Found  # in aligned samples
    correction: Correction | None
    figures: np.ndarray  # [rebuilt spans, sums], of what to expect


@dataclass(frozen=True, eq=False, kw_only=True)
class RepairWork(Work):
    repairer: Repairer
    scalp: Scalp
    denoises: bool
    unfilled: np.ndarray  # spans of row 0: times at which marked cells come back as recorded
    expects: bool = False  # whether to say what to expect of each span

    @classmethod
    def of(
        cls,
        repairer: Repairer,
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
            repairer=repairer,
            scalp=scalp,
            denoises=options.mode == "denoise",
            unfilled=spans.on_rows([0], unfilled),
        )

    def as_result(self, options: RepairOptions) -> Self:
        """Add what the job's result needs, and the self-check's trials of the mean do not."""
        return replace(self, expects=options.check and self.scalp.spatial.has_signal_)

    def prepare(self, number: int) -> Prepared:
        segment, signal, scalp = self.segments[number], self.repairer.signal, self.scalp
        filled = interpolate_for(self.model, self.repairer, segment)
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
        if len(rows):
            if self.expects:
                figures = self.repairer.expected_errors(filled, found.rebuilt)
            self.repairer.add_draw(filled)
        data = filled.data[rows, segment.start - filled.first : segment.stop - filled.first]
        windows, correction = (
            self.model.correct(scalp, filled, wanted, found.rebuilt) if len(rows) else ([], None)
        )
        table = [window_row(window, scalp.spatial.sensors) for window in windows]
        batch = to_batch(table, WINDOWS) if table else None
        return Prepared(batch, Draft(rows, data, found, correction, figures))

    def finish(self, number: int, prepared: Prepared, outputs: list[np.ndarray]) -> pa.RecordBatch:
        rows, data, found, correction, figures = prepared.draft
        data = data + correction.change(outputs) if correction else data
        within = spans.shift(found.rebuilt, -self.segments[number].start)
        within[:, 0] = rows.searchsorted(within[:, 0])
        samples = [data[row, start:stop] for row, start, stop in within.tolist()]
        on_own_clocks = found.map(lambda x: spans.shift(x, self.repairer.signal.delays))
        names = self.scalp.spatial.sensors.names
        return cell_batch(names, samples, figures, on_own_clocks)

    def _left_alone(self, filled: RepairedSegment) -> np.ndarray:
        """Where every channel is marked, only a short gap can be filled, and only by a network.

        Nor is an epoch filled of which too little is left.
        """
        scalp = self.scalp
        longest = round(self.model.longest_blackout * scalp.spatial.sensors.sfreq)
        row, start, stop = filled.blackout.T
        # An added electrode has no samples of its own to come back as.
        left = filled.blackout[(stop - start > longest) & (row < scalp.n_recorded)]
        if not len(epochs := spans.clip(self.unfilled, *filled.segment.piece)):
            return left
        own = spans.on_rows(range(scalp.n_recorded), epochs[:, 1:])
        elsewhere = spans.subtract(filled.marked, spans.shift(own, -self.repairer.signal.delays))
        return spans.merge(left, spans.subtract(filled.marked, elsewhere))
