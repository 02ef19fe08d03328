"""Studies: finding recordings in folders and BIDS datasets, running them all, and the ledger."""

from nasion.study.loop import StudyResult, run_study
from nasion.study.output import Row
from nasion.study.work import Server
