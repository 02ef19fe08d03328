"""The work of a repair on one segment: choose what to rebuild, fill it, and make a batch of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pyarrow as pa

from nasion import spans
from nasion.datasets import RepairSpans, cell_batch
from nasion.dsp import Segment
from nasion.executors import Pending, Work
from nasion.jobs.models import Model
from nasion.options import RepairOptions
from nasion.repair import BandMarks, JointMarks, RepairedSegment, Repairer, Written
from nasion.zuna.refiner import Correction, Refiner


@dataclass(frozen=True, eq=False, kw_only=True)
class SegmentRepair:
    """The function that repairs one segment, with all that it needs. It goes to every worker."""

    repairer: Repairer
    refiner: Refiner | None
    mean: Repairer | None  # what the refiner starts from, if not `repairer`'s fill
    scaled: bool
    n_recorded: int
    denoise: bool  # replace all samples, and not only the marked ones
    # Spans of row 0: the times at which marked samples stay as recorded.
    unfilled: np.ndarray = field(default_factory=spans.as_spans)
    joint: JointMarks | None = None
    dropped: Sequence[int] = ()  # rows that the output does not hold
    written: Written | None = None  # if expected errors are wanted: what kriging would write

    @classmethod
    def of(
        cls, model: Model, options: RepairOptions, fit: Callable[..., Repairer], **fields: Any
    ) -> Self:
        """`fit` takes an interpolator's name, a fill and a seed."""
        fill, seed = model.fill(options), options.draw.seed
        if model.refiner and fill == "draw":  # it makes its own draw, from the mean
            fill = "mean"
        repairer, denoise = fit(model.interpolator, fill, seed), options.mode == "denoise"
        # Kriging does without a broken channel that nobody marked. So must ZUNA, whose average
        # reference would spread it.
        spatial, mean = repairer.spatial, None
        broken = [one.row for one in spatial.suspects if not spatial.trusted_[one.row]]
        if model.refiner and not denoise and (broken or fill == "scaled"):
            mean = fit(model.interpolator, "mean", seed)
            mean = replace(mean, signal=mean.signal.marking(broken), list_bursts=False)
        return cls(
            repairer=repairer,
            refiner=model.refiner,
            mean=mean,
            scaled=fill == "scaled",
            denoise=denoise,
            **fields,
        )

    def work(self, series: str, segments: list[Segment], options: RepairOptions) -> Work:
        inference = self.refiner.inference(options) if self.refiner else None
        return Work(series, self, segments, inference)

    def __call__(self, segment: Segment) -> pa.RecordBatch | Pending:
        repairer, refiner = self.repairer, self.refiner
        wide = repairer.widened(segment)
        margins = refiner.margins(repairer.spatial.sensors.sfreq) if refiner else (0, 0)
        filled = repairer.interpolate(wide, *margins)

        dropped = spans.on_rows(self.dropped, [filled.bounds])
        left = spans.subtract(self._left_as_recorded(filled), dropped)
        everything = spans.on_rows(range(len(filled.data)), [filled.bounds])
        wanted = spans.subtract(everything if self.denoise else filled.marked, left)
        draft = self._draft(segment, filled, wanted, left, dropped)
        if refiner is None:
            return draft.as_batch()

        needed = repairer.signal.recorded(segment.piece, spans.clip(wanted, wide.start, wide.stop))
        if not len(needed := needed[np.isin(needed[:, 0], draft.found.rebuilt[:, 0])]):
            return draft.as_batch()
        mean = self.mean.interpolate(wide, *margins) if self.mean else filled
        if prepared := refiner.prepare(mean, repairer.spatial, wanted, needed, self.scaled):
            batch, correction = prepared
            return Pending(batch, partial(draft.corrected, correction, np.unique(needed[:, 0])))
        return draft.as_batch()

    def _draft(
        self,
        segment: Segment,
        filled: RepairedSegment,
        wanted: np.ndarray,
        left: np.ndarray,
        dropped: np.ndarray,
    ) -> "_RebuiltRows":
        """Take from a filled segment what is to be stored of it.

        The spans are those to rebuild, those that stay as recorded, and those of the rows that the
        output does not hold. They reach into the margins, which belong to other segments.
        """
        repairer, signal = self.repairer, self.repairer.signal
        start, stop = filled.segment.start, filled.segment.stop  # widened for its band marks
        band_marks = repairer.band_marks(segment, start, stop, left)
        bands = [spans.shift(band, start) for band in band_marks.bands.values()]
        renewed = spans.subtract(self._renewed(filled, left), np.r_[wanted, dropped])
        found = RepairSpans(
            rebuilt=spans.subtract(np.r_[wanted, renewed], dropped),
            marked=spans.subtract(filled.marked, np.r_[left, dropped]),
            left=left,
            banded=spans.merge(*bands),
            renewed=renewed,
            bursts=filled.bursts,
        ).map(lambda x: signal.recorded(segment.piece, spans.clip(x, segment.start, segment.stop)))
        # A summary tells each band's spans apart, so each needs sums of its own.
        found = found._replace(rebuilt=spans.cut(found.rebuilt, [*bands, renewed]))

        rows, error_sums = np.unique(found.rebuilt[:, 0]), np.empty((len(found.rebuilt), 0))
        if len(rows):
            if self.written:
                error_sums = repairer.expected_errors(filled, found.rebuilt, self.written)
            repairer.add_draw(filled)
        if joint := self.joint if len(rows) else None:
            rows = np.union1d(rows, joint.rows_needed(start, stop)).astype(int)
        return _RebuiltRows(
            names=repairer.spatial.sensors.names,
            delays=signal.delays,
            start=start,
            rows=rows,
            data=filled.data[rows, start - filled.first : stop - filled.first],
            found=found,
            error_sums=error_sums,
            band_marks=band_marks,
            joint=joint,
            tied=joint.recorded(segment.piece, start, stop) if joint else [],
        )

    def _renewed(self, filled: RepairedSegment, left: np.ndarray) -> np.ndarray:
        """Return the spans in which the average is taken again: none where a fault stays in it."""
        times = spans.on_rows([0], self.joint.renewed if self.joint else ())
        times = spans.subtract(spans.clip(times, *filled.bounds), left * [0, 1, 1])
        return spans.on_rows(range(len(filled.data)), times[:, 1:])

    def _left_as_recorded(self, filled: RepairedSegment) -> np.ndarray:
        """Return the marked spans that cannot be rebuilt.

        Where every channel is marked, only a short gap can be filled, and only by a refiner. Nor
        is an epoch filled of which too little is left.
        """
        seconds = self.refiner.max_blackout_seconds if self.refiner else 0
        longest = round(seconds * self.repairer.spatial.sensors.sfreq)
        row, start, stop = filled.blackout.T
        # An added electrode has no recorded samples to fall back on.
        left = filled.blackout[(stop - start > longest) & (row < self.n_recorded)]
        if not len(epochs := spans.clip(self.unfilled, *filled.segment.piece)):
            return left
        own = spans.on_rows(range(self.n_recorded), epochs[:, 1:])
        elsewhere = spans.subtract(filled.marked, spans.shift(own, -self.repairer.signal.delays))
        return spans.merge(left, spans.subtract(filled.marked, elsewhere))


@dataclass(frozen=True, eq=False, kw_only=True)
class _RebuiltRows:
    """A segment's rebuilt rows, before they are stored. Its spans count aligned samples."""

    names: Sequence[str]
    delays: np.ndarray
    start: int
    rows: np.ndarray
    data: np.ndarray  # (n_rows, n_times), in volts
    found: RepairSpans
    error_sums: np.ndarray  # a row for each rebuilt span, with no columns if none are wanted
    band_marks: BandMarks
    joint: JointMarks | None
    tied: list[np.ndarray]  # what `joint` has recorded

    def corrected(
        self, correction: Correction, rows: np.ndarray, outputs: list[np.ndarray]
    ) -> pa.RecordBatch:
        data = self.data.copy()
        data[self.rows.searchsorted(rows)] += correction.change(outputs)
        return replace(self, data=data).as_batch()

    def as_batch(self) -> pa.RecordBatch:
        for row, channel in zip(self.rows.tolist(), self.data, strict=True):
            self.band_marks.keep_other_frequencies(row, channel)
        if self.joint:
            self.joint.keep_measured(
                self.rows, self.data, self.found.rebuilt, self.tied, self.start
            )
        within = spans.shift(self.found.rebuilt, -self.start)
        within[:, 0] = self.rows.searchsorted(within[:, 0])
        samples = [self.data[row, start:stop] for row, start, stop in within.tolist()]
        on_own_clocks = self.found.map(lambda x: spans.shift(x, self.delays))
        return cell_batch(self.names, samples, self.error_sums, on_own_clocks)
