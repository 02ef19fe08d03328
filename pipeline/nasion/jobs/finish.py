"""The finish stage: turn a segment's draft and the model's output into the batch to store."""

import numpy as np
import pyarrow as pa

from nasion import spans
from nasion.datasets.cells import cell_batch
from nasion.datasets.latents import latent_batch
from nasion.errors import ModelError
from nasion.jobs.plan import Plan
from nasion.jobs.prepare import AnyPlan, Draft
from nasion.jobs.segments import Segment
from nasion.options import EmbedOptions
from nasion.zuna import filters, recipes


def finish(
    plan: AnyPlan,
    segment: Segment,
    epochs: pa.RecordBatch,
    draft: Draft | None,
    outputs: list[np.ndarray],
) -> pa.RecordBatch:
    """Return a repair's rebuilt cells, an embedding's latents, or else the epochs themselves."""
    if not all(np.isfinite(output).all() for output in outputs):
        raise ModelError(f"{plan.model.name} gave values that are not finite: check its weights.")
    if isinstance(plan.options, EmbedOptions):
        return latent_batch(epochs, outputs, outputs[0].shape[1], plan.options)
    if draft is None or not isinstance(plan, Plan):
        return epochs
    data = draft.data + _change(plan, segment, draft, outputs) if outputs else draft.data
    delays, names = plan.signal.delays, plan.sensors.names
    found = {name: spans.shift(cells, delays) for name, cells in draft.found.items()}
    rebuilt = found["rebuilt"]
    within = spans.shift(rebuilt, -delays - segment.start)
    samples = [data[np.searchsorted(draft.rows, row), start:stop] for row, start, stop in within]
    return cell_batch(names, samples, found)


def _change(plan: Plan, segment: Segment, draft: Draft, outputs: list[np.ndarray]) -> np.ndarray:
    """What ZUNA changed, at the recording's rate. The reference and offsets cancel out of it."""
    change = np.zeros_like(draft.data)
    step = filters.SFREQ / plan.sensors.sfreq
    for part, output in zip(draft.parts, outputs, strict=True):
        rows = output.reshape(len(plan.sensors.names), -1)[draft.rows]
        difference = recipes.volts(rows, part.scale) - part.centred
        first = (part.start - segment.extent[0]) * step - part.window.onset
        columns = slice(part.start - segment.start, part.stop - segment.start)
        change[:, columns] = filters.resample(difference, first, step, part.stop - part.start)
    return change * draft.weight
