"""Actors and their scheduling. Nothing else imports Ray, and this only once it is connected."""

from nasion.engine.cluster.base import Cluster, Node
from nasion.engine.cluster.connection import connect
from nasion.engine.cluster.fleet import Fleet
from nasion.engine.cluster.slots import CpuCall
from nasion.engine.cluster.workers import ClusterWorkers
