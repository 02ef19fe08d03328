"""Before a job is accepted, its form and its recording's header are checked."""

from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple, cast

from nasion.errors import InputError, suggest
from nasion.executors import Workspace
from nasion.jobs import Catalog, Request, Uploaded, inspect
from nasion.options import FILE_OPTIONS, OPTIONS, Kind, Options, Precision
from nasion.store import FolderStore, Stored
from nasion_service.server import sandbox
from nasion_service.server.folder import new_id
from nasion_service.server.forms import Form
from nasion_service.server.settings import Settings
from nasion_service.server.sources import InSource, Pointer
from nasion_service.server.table import Job


class JobForm(NamedTuple):
    """What a form asks for. Without `upload` or `source`, the recording is among its files."""

    kind: Kind
    options: Options
    upload: str | None
    source: str | None


def parse(form: Form, settings: Settings) -> JobForm:
    fields = dict(form.fields)
    upload, source = fields.pop("upload", None), fields.pop("source", None)
    if (kind := cast(Kind, fields.pop("kind", "reconstruct"))) not in OPTIONS:
        raise InputError(
            f"Unknown kind {kind!r:.80}.{suggest(kind, OPTIONS)} Use {', '.join(OPTIONS)}."
        )
    if "file" in fields:
        raise InputError("`file` came as text, not as a file: with curl, write -F file=@NAME.")
    model: str | None = settings.default_model
    if kind != "reconstruct" or fields.get("mode") == "denoise":  # only a network will do
        model = settings.catalog.network_for(settings.default_model)
    if model and kind != "detect":
        fields.setdefault("model", model)
    options = OPTIONS[kind].parse(fields)
    settings.catalog.check(kind, options)
    if bool(upload) == bool(form.digests or source):
        raise InputError(
            "Send a recording as `file`, or name one as `source`, or else give the id of an "
            "earlier `upload` that holds every file, a montage or mask too."
        )
    if source and (others := form.digests.keys() - option_files(options)):
        raise InputError(f"With `source`, send only files that options name, not {min(others)}.")
    return JobForm(kind, options, upload, source)


def option_files(options: Options) -> tuple[str, ...]:
    """Return the names in an upload that belong to options, and so are not its recording."""
    return tuple(name for option in FILE_OPTIONS if (name := getattr(options, option, None)))


class ViewedUpload(NamedTuple):
    """An upload that no job has vouched for, and how to read it."""

    upload: Stored
    options: Options
    roots: Mapping[str, str]  # the server's sources

    def request(self, kind: Kind = "reconstruct") -> Request:
        """Pass the sandbox, and return a request to look at the recording with."""
        folder, named = self.upload.local(), option_files(self.options)
        store = FolderStore(folder.parent)
        source: Uploaded
        if pointer := Pointer.of(folder):
            sandbox.require_option_files(folder, named)
            source = InSource(store, folder.name, Path(pointer.source).name, roots=self.roots)
        else:
            main = sandbox.find_recording(folder, named)
            source = Uploaded(store, folder.name, main.relative_to(folder).as_posix())
        return Request(kind, source, self.options, Workspace(store))


def admit(
    kind: Kind, viewed: ViewedUpload, catalog: Catalog, precision: Precision
) -> tuple[Job, int]:
    """Open the recording, and return its job and the job's size class. This runs in an actor.

    Jobs a power of ten apart wait in separate lines, so a short one never waits for a long one.
    Those that may need a network have lines of their own, below zero.
    """
    request, pointer = viewed.request(kind), Pointer.of(viewed.upload.local())
    request.catalog = catalog
    header = inspect(request)
    job = Job(
        id=new_id(),
        kind=kind,
        upload=viewed.upload.name,
        filename=request.source.key.partition("/")[2],
        source=pointer.source if pointer else None,
        options=viewed.options.model_dump(mode="json"),
        precision=precision,
        info=header.info,
        warnings=header.warnings,
        created_at=datetime.now(UTC),
    )
    digits = len(str(header.n_channels * header.info["n_times_raw"]))
    return job, -digits if catalog.may_need_network(kind, viewed.options.model) else digits
