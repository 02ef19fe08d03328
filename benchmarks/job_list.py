"""How long the page waits for its list of 50 jobs and of 10,000: python -m benchmarks.job_list."""

import statistics
import tempfile
import timeit
from contextlib import closing
from functools import partial
from pathlib import Path

import httpx

from nasion.recording import simulate
from nasion_service import Client
from nasion_service.launch import ServerProcess
from nasion_service.server.folder import new_id
from nasion_service.server.table import Job, JobTable

COUNTS = (50, 10_000)
REPEATS = 21
ROUTES = {
    "A page, with the counts": "/ui/jobs",
    "The last page, worst first": "/ui/jobs?sort=worst&page=999",
    "The next to look at": "/ui/next?sort=worst",
    "Peer: `GET /jobs`, the newest 50": "/jobs",
}


def median_ms(http: httpx.Client, route: str) -> float:
    http.get(route).raise_for_status()
    seconds = timeit.repeat(partial(http.get, route), number=1, repeat=REPEATS)
    return 1000 * statistics.median(seconds)


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as name,
        ServerProcess(Path(name, "data"), Path(name, "log"), "--no-dashboard") as server,
        Client(server.url) as client,
        httpx.Client(base_url=server.url) as http,
        closing(JobTable(server.data_dir / "jobs.sqlite")) as table,
    ):
        job = Job(**client.wait(client.submit(simulate(60, 256, 64), bad_channels="Cz,P3")))
        columns = []
        for count in COUNTS:
            for _ in range(count - len(table.outcomes())):  # copies of that job, added as running
                copy = job.model_copy(update={"id": new_id(), "status": "running"})
                table.add(copy, 1, None, None)
                table.move(copy.id, "succeeded")
            columns.append([median_ms(http, route) for route in ROUTES.values()])
    print("| |", *(f"{count:,} jobs |" for count in COUNTS))
    for label, *waits in zip(ROUTES, *columns, strict=True):
        print(f"| {label} |", *(f"{wait:.0f} ms |" for wait in waits))


if __name__ == "__main__":
    main()
