"""What the cluster counts about itself."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram


class Meters:
    def __init__(self, registry: CollectorRegistry) -> None:
        self.stage_seconds = Histogram(
            "nasion_stage_seconds",
            "Time that an actor spent on one call",
            ["stage"],
            buckets=(0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000),
            registry=registry,
        )
        self.batch_fill = Histogram(
            "nasion_batch_fill",
            "Tokens in a batch, as a share of the token budget",
            buckets=(0.1, 0.25, 0.5, 0.75, 0.9, 1),
            registry=registry,
        )
        self.batch_jobs = Histogram(
            "nasion_batch_jobs", "Jobs that shared a batch", buckets=(1, 2, 4, 8), registry=registry
        )
        self.retries = Counter(
            "nasion_retries", "Calls made again after a worker died", registry=registry
        )
        self.actors = Gauge("nasion_actors", "Actors that are up", ["kind"], registry=registry)
