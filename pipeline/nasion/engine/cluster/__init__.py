"""Actors and their scheduling. Nothing else imports Ray."""

from typing import TYPE_CHECKING

import lazy_loader

from nasion.engine.cluster.connection import connect

if TYPE_CHECKING:
    from nasion.engine.cluster.fleet import Fleet
    from nasion.engine.cluster.workers import ClusterWorkers

# These import Ray, which `connect` must configure first.
__getattr__, _, _ = lazy_loader.attach(
    __name__, submod_attrs={"fleet": ["Fleet"], "workers": ["ClusterWorkers"]}
)
