"""Where a job's work runs: on threads of this process, or on Ray's actors."""

from nasion.executors.base import Canceled, Executor, Pending, Progress, Task, Work, WorkerLost
from nasion.executors.threads import OnDemandExecutor, ThreadExecutor
from nasion.executors.workspace import RESULT, Workspace
