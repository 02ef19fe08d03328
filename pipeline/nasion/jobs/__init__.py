"""One package for each kind of job. Its stages know nothing of Ray or HTTP."""

from nasion.jobs.kind import Header, Outcome, Plan, Prepared, Product, Request, Sampling, Work
from nasion.jobs.registry import inspect, kind_of
from nasion.jobs.repair.calibration import (
    calibrate_recording,
    learn_from,
    open_calibration,
)
from nasion.jobs.repair.write import CHANGES, Repair, reopen_repair
from nasion.jobs.sources import Given, Uploaded
from nasion.jobs.suspects import find_faults, find_suspects
from nasion.jobs.windows.write import WindowsPlan
from nasion.jobs.workspace import RESULT, StoredCells, Workspace
