"""A repair in a clinician's words, and in those of a paper's methods section."""

from pathlib import Path

from nasion.detection import CRITERIA
from nasion.options import DetectOptions, RepairOptions, as_text
from nasion.repair import CHECK_BAND_HZ, INTERPOLATORS
from nasion.report.evidence import Evidence
from nasion.summary import GRADES, Summary
from nasion.wording import count, duration

SOURCES = {
    "Gramfort et al., 2013": "Gramfort A, Luessi M, Larson E, et al. (2013). MEG and EEG data "
    "analysis with MNE-Python. Frontiers in Neuroscience 7:267. doi:10.3389/fnins.2013.00267",
    "Perrin et al., 1989": "Perrin F, Pernier J, Bertrand O, Echallier JF (1989). Spherical "
    "splines for scalp potential and current density mapping. Electroencephalography and "
    "Clinical Neurophysiology 72(2):184–187.",
    "Rasmussen and Williams, 2006": "Rasmussen CE, Williams CKI (2006). Gaussian Processes for "
    "Machine Learning. MIT Press.",
    "Warner et al., 2026a": "Warner C, Mago J, Huml JR, Osman M, Millidge B (2026a). ZUNA: "
    "Flexible EEG Superresolution with Position-Aware Diffusion Autoencoders. arXiv:2602.18478.",
    "Warner et al., 2026b": "Warner C, Mago J, Huml JR, Millidge B (2026b). ZUNA1.1: A More "
    "Flexible EEG Foundation Model for Denoising and Super-Resolution. arXiv:2607.27308.",
}
METHODS = {name: model.method for name, model in INTERPOLATORS.items()} | {
    "zuna1": "the ZUNA diffusion autoencoder (Warner et al., 2026a)",
    "zuna1.1": "the ZUNA1.1 diffusion autoencoder (Warner et al., 2026b)",
}
SAMPLERS = {"euler": "Euler", "adams": "Adams–Bashforth"}
FILLS = {
    "scaled": "Each frequency band of the estimate was scaled toward its expected true power, but "
    "for offsets, drift and mains.",
    "draw": "Random signal with the covariance that the estimate lacks was added (seed {seed}).",
    "matrix": "Whole channels had one set of weights for all frequencies, and so add no rank.",
}


def grade(nmse: float) -> str:
    return next(word for word, highest in GRADES.items() if not nmse > highest)


def methods(evidence: Evidence) -> tuple[str, list[str]]:
    """Return the paragraph, and the sources that it cites."""
    summary = evidence.summary
    said = [
        f"EEG was processed with nasion {summary.version}, which reads recordings through "
        "MNE-Python (Gramfort et al., 2013)."
    ]
    if evidence.options["detect"]:
        criteria = "; ".join(CRITERIA[kind] for kind in evidence.options["detect_kinds"])
        said.append(
            f"Faults were detected automatically, and marked: {criteria}. Activity that "
            "neighbouring electrodes shared was taken as signal, whatever its size."
        )
    said += _what_ran(evidence) if summary.rebuilt else ["No samples were changed."]
    if rejected := [one.stop - one.start for one in summary.stretches if one.marked]:
        said.append(
            f"Where too few channels were sound, or the whole cap was far louder than usual, "
            f"{duration(sum(rejected))} were rejected."
        )
    if still_bad := [cells.channel for cells in summary.rebuilt if cells.still_bad]:
        said.append(
            f"{', '.join(still_bad)} stayed marked as bad, since the expected normalised mean "
            f"squared error (NMSE) was above {evidence.options['max_error']:g}."
        )
    if epochs := summary.left_epochs:
        said.append(f"Nothing was rebuilt in {count(len(epochs), 'unusable epoch')}.")
    elif summary.left:
        said.append(f"Where every channel was marked ({longest_left(summary)}), none was rebuilt.")
    if check := summary.check:
        score = check.scores[summary.model]
        said.append(
            f"On unmarked data that were hidden from it ({count(check.windows, 'window')}, "
            f"{count(len(check.channels), 'channel')}), the method had a normalised mean squared "
            f"error of {score.nmse:.2g} and a root mean square error of {score.uv:.3g} µV "
            f"(geometric means over channels, {CHECK_BAND_HZ[0]:g}–{CHECK_BAND_HZ[1]:g} Hz)."
        )
        if evidence.options["model"] == "best":
            said.append(f"It was chosen from {len(check.scores)} methods by that same test.")
    paragraph = " ".join(said)
    return paragraph, [source for cited, source in SOURCES.items() if cited in paragraph]


def applied_options(evidence: Evidence) -> dict[str, str]:
    """Those that had a say in this repair, as text."""
    options, network = evidence.options, bool(evidence.summary.weights_sha256)
    draws = (evidence.summary.fill or options.get("fill")) == "draw"
    applied = {
        "detect_kinds": options["detect"],
        "steps": network and draws,
        "sampler": network and draws,
        "mode": network,
        "seed": draws,
        "max_error": options.get("check"),
    }
    texts = as_text((RepairOptions if evidence.is_repair else DetectOptions).parse(options))
    return {name: text for name, text in texts.items() if text and applied.get(name, True)}


def longest_left(summary: Summary) -> str:
    return duration(max(cells.seconds for cells in summary.left))


def _what_ran(evidence: Evidence) -> list[str]:
    summary, options = evidence.summary, evidence.options
    own = f"{Path(summary.model).name}, a checkpoint of ZUNA's architecture (Warner et al., 2026a)"
    method = METHODS.get(summary.model, own)
    fill, draw = summary.fill or options["fill"], RepairOptions.parse(options).draw
    if summary.weights_sha256:
        made = "as its conditional mean, in one decoder pass, with"
        if fill == "draw":
            steps = f"{count(draw.steps, 'step')} of the {SAMPLERS[draw.sampler]} sampler"
            made = f"as one random draw, with {steps}, seed {draw.seed},"
        method += (
            f", {made} {summary.precision} arithmetic and weights of SHA-256 "
            f"{summary.weights_sha256:.12}"
        )
    recorded = len(evidence.channels) - evidence.n_added
    whole = [cells.channel for cells in summary.rebuilt if cells.replaced and not cells.added]
    added = [cells.channel for cells in summary.rebuilt if cells.added]
    partly = [cells for cells in summary.rebuilt if not (cells.whole or cells.hertz)]
    parts = [f"{len(whole)} of {recorded} EEG channels ({', '.join(whole)})"] if whole else []
    if partly:
        seconds = sum(cells.seconds for cells in partly)
        share = 100 * seconds * evidence.sfreq / (recorded * evidence.n_times)
        parts.append(
            f"{count(sum(cells.n_spans for cells in partly), 'span')} on "
            f"{count(len(partly), 'channel')} ({share:.2g}% of the EEG samples)"
        )
    if banded := [cells.label for cells in summary.rebuilt if cells.hertz]:
        parts.append(f"only the spoiled frequencies of {', '.join(banded)}")
    if options["mode"] == "denoise":
        parts = [f"all {recorded} EEG channels"]
    if added:
        parts.append(f"{count(len(added), 'unrecorded electrode')} ({', '.join(added)})")
    said = [f"The signal of {' and '.join(parts)} was reconstructed by {method}."]
    if (learnt := summary.calibration) and summary.model == "kriging":
        said.append(
            f"It drew on a calibration of {learnt.seconds:.0f} s, in which {learnt.channels} "
            f"channels worked, with a weight of {learnt.weight:.2f}."
        )
    if fill in FILLS and not (summary.weights_sha256 and fill == "draw"):
        said.append(FILLS[fill].format(seed=draw.seed))
    if any(one.kind == "reference" and one.repaired for one in summary.suspects):
        return [*said, "What a faulty reference had passed on to other channels was taken out."]
    return said if options["mode"] == "denoise" else [*said, "No other sample was changed."]
