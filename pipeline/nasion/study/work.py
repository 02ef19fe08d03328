"""One recording's job, in this process or on a server. Either writes only into drafts."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from tqdm import tqdm

from nasion import METHOD_VERSION
from nasion.datasets import zuna_rs
from nasion.jobs import BEST, Catalog, Detected, Repair, Windows, make_request, run, run_here
from nasion.options import GivenCalibration, Kind, Options
from nasion.recording import Downloaded, Inst, Writable, check_output, output_for, read_source
from nasion.report import gather, write_report
from nasion.study import bids
from nasion.study.finding import Item

JobState = dict[str, Any]  # a job as a server showed it at one moment
Product = Writable | Downloaded | Detected | Windows | Path  # a path is that of fetched windows


class Server(Protocol):
    """What a study uses of `nasion_service.Client`, which the library may not import."""

    def models(self) -> dict[str, Any]: ...

    def submit(
        self, recording: Path | Inst, *, kind: Kind, idempotency_key: str | None, **more: Any
    ) -> JobState: ...

    def recordings(
        self, sources: list[str], format: str | None, adds_channels: bool
    ) -> dict[str, Any]: ...

    def watch(self, job: JobState) -> Iterator[JobState]: ...

    def wait(self, job: JobState) -> JobState: ...

    def download(self, job: JobState, folder: Path, format: str | None) -> list[Path]: ...

    def repairs(self, job: JobState) -> str: ...

    def report(self, job: JobState, path: Path) -> None: ...


class Finished(NamedTuple):
    """A job that has run."""

    product: Product
    summary: dict[str, Any]
    write_report: Callable[[Path], object]


def method_of(model: str, server: Server | None) -> dict[str, str]:
    """Return the method's version, and digests of the weights at hand that a model may use."""
    if server is None:
        return {"code": str(METHOD_VERSION), **Catalog().weights_at_hand(model)}
    offered = server.models()
    weights = {
        offer["name"]: offer["weights_sha256"]
        for offer in offered["models"]
        if offer.get("weights_sha256") and model in (offer["name"], BEST)
    }
    return {"code": str(offered["method"]), **weights}


def run_locally(item: Item, kind: Kind, options: dict[str, Any]) -> Finished:
    options = dict(options)
    request = make_request(kind, item.open(), options.pop("precision"), options)
    if kind == "reconstruct":
        check_output(request.recording, item.target)
    result = run_here(run, request)
    if isinstance(result, Detected):
        result = replace(result, marks=[x._replace(recording=item.name) for x in result.marks])

    def report(draft: Path) -> None:
        write_report(replace(gather(request, result.summary), name=item.name), draft)

    product = result.writable if isinstance(result, Repair) else result
    return Finished(product, result.summary.model_dump(mode="json"), report)


def submit(
    server: Server, item: Item, kind: Kind, options: dict[str, Any], key: str | None
) -> JobState:
    """Upload a recording. With the same `key`, a run that was interrupted finds its job again."""
    options = {name: value for name, value in options.items() if name != "precision"}
    if isinstance(given := options.get("calibration"), GivenCalibration):
        options["calibration"] = given.source
    source = item.open()
    key = key if isinstance(source, Path) else None  # a Raw's upload differs each time
    options |= {"name": item.run.path.stem} if item.run else {}
    job = server.submit(source, kind=kind, idempotency_key=key, **options)
    if key and job["status"] in ("failed", "canceled"):
        job = server.submit(source, kind=kind, idempotency_key=None, **options)
    return job


def collect(item: Item, server: Server, job: JobState, folder: Path) -> Finished:
    """Wait for a server's job, and download its result into `folder`."""
    with tqdm(desc=item.name, unit="segment", disable=None, leave=False) as bar:
        for state in server.watch(job):
            bar.total, bar.n = state["progress"]["total"] or None, state["progress"]["done"]
            bar.set_postfix_str(state["progress"]["stage"] or state["status"])
    job = server.wait(job)
    output = output_for(job["summary"], item.target)
    product: Product
    if job["kind"] != "reconstruct":
        layout = "zuna-rs" if zuna_rs.is_named(item.target) else None
        product = server.download(job, folder, layout)[0]
    # A BIDS run was sent as a Raw, so only this machine has the file to patch.
    elif item.run or output.get("format", "fif") == "fif":
        fif = server.download(job, folder, "fif")[0]
        product = Writable(read_source(fif, Options.parse({})).inst)
    else:
        table = server.repairs(job) if output["patched"] else ""
        product = Downloaded(server.download(job, folder, output["format"]), table.encode())
    return Finished(product, job["summary"], partial(server.report, job))


def save(item: Item, product: Product, summary: dict[str, Any], main: Path) -> list[Path]:
    """Write an output's own files into an empty folder, and return them, `main` first."""
    if isinstance(product, Path):
        return [product.replace(main)]
    if isinstance(product, Detected | Windows):
        return product.save(main)
    if item.run and isinstance(product, Writable):
        write = bids.write_run if item.in_derivative else bids.write_alone
        return write(item.run, product, summary, main)
    return product.save(main, table=True)
