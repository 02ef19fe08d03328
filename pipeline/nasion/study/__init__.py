"""Studies: finding recordings in folders and BIDS datasets, running them all, and the ledger."""

from nasion.study.finding import LeftOut
from nasion.study.loop import Row, StudyResult, run_study
from nasion.study.marks import Searched, detect_study
from nasion.study.work import Server
