"""From the stored segments and the self-check to a summary in plain words."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from nasion import __version__, spans
from nasion.datasets.cells import found_in
from nasion.jobs.check import whole_rows
from nasion.jobs.plan import Plan
from nasion.jobs.workspace import RESULT, Workspace
from nasion.options import RepairOptions
from nasion.summary import MOST_SPANS, Check, Left, Rebuilt, Summary, Suspect

LITTLE_BETTER_THAN_A_GUESS = 0.8
Found = dict[str, np.ndarray]


def tally(plan: Plan, workspace: Workspace) -> Found:
    """Join what all segments found, as runs on the channels' own clocks."""
    each = [found_in(workspace.load(RESULT, index)) for index in range(len(plan.segments))]
    return {name: spans.merge(*(found[name] for found in each)) for name in each[0]}


def summarise_windows(plan: Plan) -> Summary:
    windows = plan.info["n_epochs"]
    message = f"Made {_count(windows, 'window')} of {len(plan.sensors.names)} channels."
    return _summary(plan, list(plan.signal.bad_rows), message, spans.as_spans(), windows=windows)


def summarise_repair(plan: Plan, found: Found, check: Check | None) -> Summary:
    assert isinstance(plan.options, RepairOptions)
    whole = whole_rows(plan, found["marked"])
    rebuilt = [
        Rebuilt(
            **cells,
            whole=row in whole or plan.options.mode == "denoise",
            added=row >= plan.n_recorded,
        )
        for row, cells in _by_channel(plan, found["rebuilt"]).items()
    ]
    if plan.options.check:
        _add_expected_errors(plan, rebuilt, found["marked"], whole, check)
    reason = "Every channel is marked there, so there are no neighbours to repair from."
    left = [Left(**cells, reason=reason) for cells in _by_channel(plan, found["left"]).values()]
    summary = _summary(
        plan, whole, _message(plan, rebuilt), found["bursts"], rebuilt=rebuilt, left=left
    )
    summary.check = check
    summary.warnings += _warnings(plan, summary, found)
    return summary


def _summary(
    plan: Plan, whole: list[int], message: str, bursts: np.ndarray, **fields: Any
) -> Summary:
    detect = plan.options.detect
    throughout = _by_channel(plan, spans.on_rows([s.row for s in plan.suspects], plan.pieces))
    suspects = [
        Suspect(**throughout[found.row], kind=found.kind, reason=found.reason, repaired=detect)
        for found in plan.suspects
    ]
    reason = "Short bursts that its neighbours do not share."
    suspects += [
        Suspect(**cells, kind="bursts", reason=reason, repaired=detect)
        for cells in _by_channel(plan, bursts).values()
    ]
    return Summary(
        message=message,
        version=__version__,
        model=plan.model.name,
        precision=plan.model.precision,
        weights_sha256=plan.model.sha256,
        passed=plan.passed,
        suspects=suspects,
        measured_channels=plan.n_recorded - sum(row < plan.n_recorded for row in whole),
        warnings=list(plan.warnings),
        notes=list(plan.notes),
        **fields,
    )


def _by_channel(plan: Plan, cells: np.ndarray) -> dict[int, dict[str, Any]]:
    marked_spans = {row: cells[cells[:, 0] == row, 1:] for row in np.unique(cells[:, 0]).tolist()}
    return {
        row: {
            "channel": plan.sensors.names[row],
            "seconds": np.diff(bounds).sum() / plan.sensors.sfreq,
            "n_spans": len(bounds),
            "spans": bounds[:MOST_SPANS].tolist(),
        }
        for row, bounds in marked_spans.items()
    }


def _add_expected_errors(
    plan: Plan, rebuilt: list[Rebuilt], marked: np.ndarray, whole: list[int], check: Check | None
) -> None:
    """Kriging predicts each channel's error. The check says how another model compares with it."""
    assert isinstance(plan.options, RepairOptions)
    factor = 1.0
    if plan.model.name != "kriging":
        if check is None:
            return
        factor = check.scores[plan.model.name].nmse / check.scores["kriging"].nmse
    expected = {}
    for channel in rebuilt:
        row = plan.sensors.names.index(channel.channel)
        own = marked[marked[:, 0] == row]
        if not len(own):
            continue
        missing = np.isin(np.arange(len(plan.sensors.names)), whole)
        if row not in whole:
            middle = own[np.argmax(own[:, 2] - own[:, 1]), 1:].sum() // 2
            missing[spans.clip(marked, middle, middle + 1)[:, 0]] = True
        if missing.all():
            continue
        if (key := missing.tobytes()) not in expected:
            expected[key] = plan.kriging.expected(missing)
        channel.expected_nmse = float(factor * expected[key].nmse[row])
        channel.expected_uv = float(1e6 * np.sqrt(factor * expected[key].variance[row]))
        channel.still_bad = row in whole and channel.expected_nmse > plan.options.max_error


def _message(plan: Plan, rebuilt: list[Rebuilt]) -> str:
    assert isinstance(plan.options, RepairOptions)
    if plan.options.mode == "denoise":
        return f"Replaced {len(rebuilt)} channels with the reconstruction of {plan.model.name}."
    if not rebuilt:
        nothing = "rebuilt" if len(plan.signal.spans) else "marked"
        return f"Nothing was {nothing}, so the recording is unchanged."
    whole = [channel.channel for channel in rebuilt if channel.whole]
    partly = [channel for channel in rebuilt if not channel.whole]
    parts = [_listed(whole)] if whole else []
    if partly:
        marked_spans = _count(sum(channel.n_spans for channel in partly), "span")
        parts.append(f"{marked_spans} of {_listed(channel.channel for channel in partly)}")
    return f"Rebuilt {' and '.join(parts)} with {plan.model.name}."


def _warnings(plan: Plan, summary: Summary, found: Found) -> list[str]:
    names, warnings = plan.sensors.names, []
    unasked = spans.subtract(found["marked"], spans.merge(plan.signal.spans, found["bursts"]))
    if rows := sorted(set(unasked[:, 0].tolist()) - set(plan.signal.bad_rows)):
        channels = _listed(names[row] for row in rows)
        warnings.append(f"{channels}: samples that were not finite were rebuilt too.")
    if summary.left:
        warnings.append(
            f"{max(cells.seconds for cells in summary.left):.3g} s in which every channel is "
            "marked came back as recorded: there were no neighbours to repair from."
        )
    if still_bad := [channel.channel for channel in summary.rebuilt if channel.still_bad]:
        warnings.append(
            f"{_listed(still_bad)}: filled but still marked bad, since the expected error is "
            "above max_error."
        )
    if poor := [
        channel.channel
        for channel in summary.rebuilt
        if (channel.expected_nmse or 0) > LITTLE_BETTER_THAN_A_GUESS
    ]:
        warnings.append(f"{_listed(poor)}: expect the repair to be little better than a guess.")
    if summary.check:
        ours, spline = (summary.check.scores[name].nmse for name in (plan.model.name, "spline"))
        if ours > 1.05 * spline:
            warnings.append(
                f"On this recording {plan.model.name} did worse than the spline (NMSE {ours:.2g} "
                f"against {spline:.2g}). Try model=best."
            )
    if broken := [s.channel for s in summary.suspects if not s.repaired and s.kind != "bursts"]:
        warnings.append(
            f"{_listed(broken)}: suspect but not marked, so left as recorded. Mark what you agree "
            "with, or set detect=true."
        )
    return warnings


def _listed(names: Iterable[str], most: int = 8) -> str:
    listed = list(names)
    more = f" and {len(listed) - most} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + more


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
