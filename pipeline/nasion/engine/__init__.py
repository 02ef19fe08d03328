"""The order of a job's stages, once, and the threads that run them in this process."""

from nasion.engine.order import Progress, plan_only, run
from nasion.engine.workers import LocalWorkers
from nasion.executors import Canceled, WorkerLost
