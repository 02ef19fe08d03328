"""Read a segment with its margins and fill it, as every job on a recording begins by doing."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from nasion import spans
from nasion.dsp import Segment, cut_segments, segment_seconds
from nasion.jobs.kind import Crew, Prepared, Work
from nasion.jobs.survey import Survey
from nasion.jobs.workspace import Workspace
from nasion.models import Model, Scalp
from nasion.options import Options
from nasion.repair import RepairedSegment, Repairer

DEVIATION = "deviation"  # its series


def fit_repairer(survey: Survey, model: Model, options: Options) -> Repairer:
    fill, seed = getattr(options, "fill", "mean"), getattr(options, "seed", 0)
    spatial, n_pieces = survey.scalp.spatial, len(survey.pieces)
    name = model.interpolator
    return Repairer.fit(survey.signal, spatial, name, fill, seed, n_pieces, not options.detect)


def interpolate_for(model: Model, repairer: Repairer, segment: Segment) -> RepairedSegment:
    return repairer.interpolate(segment, *model.margins(segment, repairer.spatial.sensors.sfreq))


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
        repairer=fit_repairer(survey, model, options),
        scalp=survey.scalp,
        rejected=spans.on_rows([0], survey.rejected),
    )
    crew.store({DEVIATION: work})
    deviation = crew.call("measure", _deviation, crew.workspace, len(work.segments))
    return replace(survey, scalp=survey.scalp._replace(deviation=deviation))


@dataclass(frozen=True, eq=False, kw_only=True)
class _Squares(Work):
    repairer: Repairer
    scalp: Scalp
    rejected: np.ndarray

    def prepare(self, number: int) -> Prepared:
        segment = self.segments[number]
        own = spans.subtract(spans.on_rows([0], [(segment.start, segment.stop)]), self.rejected)
        filled = interpolate_for(self.model, self.repairer, segment)
        return Prepared(None, self.model.squares(self.scalp, filled, own))

    def finish(self, number: int, prepared: Prepared, outputs: list[np.ndarray]) -> pa.RecordBatch:
        return pa.record_batch({"sums": np.array(prepared.draft, float)})


def _deviation(workspace: Workspace, count: int) -> float:
    sums = sorted(workspace.load(DEVIATION, number)["sums"].to_pylist() for number in range(count))
    squares, cells = np.sum(sums, axis=0)
    return float(np.sqrt(squares / max(cells, 1)))
