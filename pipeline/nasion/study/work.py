"""One recording's job, in this process or on a server. Either writes only into drafts."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from tqdm import tqdm

from nasion import METHOD_VERSION
from nasion.atomic import staging
from nasion.datasets import zuna_rs
from nasion.jobs import BEST, Catalog, Repair, make_request, run, run_here
from nasion.options import GivenCalibration, Kind, Options
from nasion.recording import (
    Downloaded,
    Inst,
    Writable,
    check_output,
    output_for,
    read_source,
    with_remarks,
)
from nasion.report import gather, write_report
from nasion.store.mirror import Mirror
from nasion.study import bids
from nasion.study.finding import Item

JobState = dict[str, Any]  # a job as a server showed it at one moment
Remarks = dict[str, list[str]]  # further `notes` and `warnings` for a job's summary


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


class Drafts(NamedTuple):
    """Where a job writes. Each is an empty folder beside the output."""

    own: Path  # for the output's files
    shared: Path  # for those that a BIDS run shares with others, laid out as under `root`
    root: Path  # the study's output folder
    mirror: Mirror  # of any of the study's files that lie in a bucket


class Drafted(NamedTuple):
    files: list[Path]  # in `Drafts.own`, the main one first
    summary: dict[str, Any]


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


class LocalJob:
    """A job that has run in this process."""

    def __init__(self, item: Item, kind: Kind, options: dict[str, Any]) -> None:
        options = dict(options)
        request = make_request(kind, item.open(), options.pop("precision"), options)
        if kind == "reconstruct":
            check_output(request.recording, item.target)
        self.item, self.result = item, run_here(run, request)

    def write(self, drafts: Drafts, remarks: Remarks) -> Drafted:
        summary = _adding(remarks, self.result.summary.model_dump(mode="json"))
        if isinstance(self.result, Repair):
            return _write_repair(self.item, self.result.writable, summary, drafts)
        return Drafted(self.result.save(drafts.own / self.item.target.name), summary)

    def write_report(self, draft: Path) -> None:
        assert isinstance(self.result, Repair)
        evidence = gather(self.result.request, self.result.summary)
        write_report(replace(evidence, name=self.item.name), draft)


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


class RemoteJob:
    """A job that has run on a server."""

    def __init__(self, item: Item, server: Server, job: JobState) -> None:
        with tqdm(desc=item.name, unit="segment", disable=None, leave=False) as bar:
            for state in server.watch(job):
                bar.total, bar.n = state["progress"]["total"] or None, state["progress"]["done"]
                bar.set_postfix_str(state["progress"]["stage"] or state["status"])
        self.item, self.server, self.job = item, server, server.wait(job)

    def write(self, drafts: Drafts, remarks: Remarks) -> Drafted:
        target, summary = self.item.target, _adding(remarks, self.job["summary"])
        with staging(target.parent) as downloads:
            if self.job["kind"] == "reconstruct":
                return _write_repair(self.item, self._fetch_repair(downloads), summary, drafts)
            format = "zuna-rs" if zuna_rs.is_named(target) else None
            file = self.server.download(self.job, downloads, format)[0]
            return Drafted([file.replace(drafts.own / target.name)], summary)

    def _fetch_repair(self, folder: Path) -> Writable | Downloaded:
        output = output_for(self.job["summary"], self.item.target)
        # A BIDS run was sent as a Raw, so only this machine has the file to patch.
        if self.item.run is None and output.get("format", "fif") != "fif":
            table = self.server.repairs(self.job) if output["patched"] else ""
            files = self.server.download(self.job, folder, output["format"])
            return Downloaded(files, table.encode())
        fif = self.server.download(self.job, folder, "fif")[0]
        return Writable(read_source(fif, Options.parse({})).inst)

    def write_report(self, draft: Path) -> None:
        self.server.report(self.job, draft)


def _adding(remarks: Remarks, summary: dict[str, Any]) -> dict[str, Any]:
    return summary | {key: [*summary[key], *lines] for key, lines in remarks.items()}


def _write_repair(
    item: Item, repair: Writable | Downloaded, summary: dict[str, Any], drafts: Drafts
) -> Drafted:
    main, summary = drafts.own / item.target.name, with_remarks(summary, item.target)
    if item.run is None:
        return Drafted(repair.save(main, table=True), summary)
    assert isinstance(repair, Writable)
    if not item.in_derivative:
        return Drafted(bids.write_alone(item.run, repair, summary, main), summary)
    files = bids.write_run(item.run, repair.inst, summary, main)
    bids.write_shared(item.run, repair.inst, summary, drafts.root, drafts.shared, drafts.mirror)
    return Drafted(files, summary)
