"""What detection found, as a summary lists it."""

from nasion import detection, spans
from nasion.jobs.summarising import Outline
from nasion.jobs.survey import Survey, begin_search
from nasion.options import Options
from nasion.recording import Recording
from nasion.summary import Suspect


def find_faults(recording: Recording, options: Options) -> detection.Findings:
    """Search the whole recording in this process. Nothing is fitted or repaired."""
    return begin_search(recording, recording, options).run()


def find_suspects(recording: Recording, options: Options) -> list[Suspect]:
    """List what `find_faults` finds. `repaired` tells what `detect=true` would repair."""
    outline = Outline(recording.names, recording.sfreq, recording.epoch_length)
    findings = find_faults(recording, options).distinct(options.detect_kinds)
    return detection.list_suspects(
        outline.cells, recording.pieces, findings, options.detect_kinds, spans.as_spans()
    )


def list_suspects(survey: Survey, met: detection.Bursts, options: Options) -> list[Suspect]:
    """`met` are the bursts that the segments came across, where no search went before them."""
    findings = survey.searched or detection.Findings(survey.suspects, met)
    return detection.list_suspects(
        Outline.of(survey).cells,
        survey.pieces,
        findings.distinct(options.detect_kinds),
        options.detect_kinds if options.detect else [],
        spans.on_rows(range(len(survey.sensors.names)), survey.unfilled),
    )
