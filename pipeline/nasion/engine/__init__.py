"""The order of a job's stages, once, and the threads that run them in this process."""

from typing import TYPE_CHECKING

import lazy_loader

from nasion.engine.order import Progress, plan_only, run
from nasion.engine.workers import Canceled, LocalWorkers, WorkerLost

if TYPE_CHECKING:
    from nasion.engine.examination import Finding, examine, findings

# It loads torch.
__getattr__, _, _ = lazy_loader.attach(
    __name__, submod_attrs={"examination": ["Finding", "examine", "findings"]}
)
