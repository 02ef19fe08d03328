"""Before a job is accepted, its options and its header are checked."""

from collections.abc import Mapping
from pathlib import Path
from typing import get_args

from nasion.errors import InputError, suggest
from nasion.executors import Workspace
from nasion.jobs import Catalog, Inspection, Request, Uploaded, inspect
from nasion.options import FILE_OPTIONS, OPTIONS, Kind, Options
from nasion.store import FolderStore, Stored
from nasion_service.server import sandbox
from nasion_service.server.settings import Settings
from nasion_service.server.sources import InSource, Pointer


def parse_options(fields: dict[str, str], settings: Settings) -> tuple[Kind, Options]:
    """Return the kind of job that a form asks for, and its options."""
    fields = dict(fields)
    named = fields.pop("kind", "reconstruct")
    kind = next((kind for kind in get_args(Kind) if kind == named), None)
    if kind is None:
        raise InputError(
            f"Unknown kind {named!r:.80}.{suggest(named, OPTIONS)} Use {', '.join(OPTIONS)}."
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
    return kind, options


def option_files(options: Options) -> tuple[str, ...]:
    """Return the names in an upload that belong to options, and so are not its recording."""
    return tuple(name for option in FILE_OPTIONS if (name := getattr(options, option, None)))


def inspect_upload(
    kind: Kind, upload: Stored, options: Options, catalog: Catalog, roots: Mapping[str, str]
) -> tuple[str, str | None, Inspection]:
    """Return the recording's name, its NAME/PATH if any, and its header. This runs in an actor."""
    request = request_for(kind, upload.local(), options, roots)
    request.catalog, pointer = catalog, Pointer.of(upload.local())
    return (
        request.source.key.partition("/")[2],
        pointer.source if pointer else None,
        inspect(request),
    )


def request_for(kind: Kind, upload: Path, options: Options, roots: Mapping[str, str]) -> Request:
    """A request to look at an upload with. Nothing is stored for it. `roots` are the sources."""
    store = FolderStore(upload.parent)
    source: Uploaded
    if pointer := Pointer.of(upload):
        sandbox.require_option_files(upload, option_files(options))
        source = InSource(store, upload.name, Path(pointer.source).name, roots=roots)
    else:
        main = sandbox.find_recording(upload, option_files(options))
        source = Uploaded(store, upload.name, main.relative_to(upload).as_posix())
    return Request(kind, source, options, Workspace(store))


def size_class(needs_network: bool, header: Inspection) -> int:
    """Jobs a power of ten apart wait in separate lines, so a short one never waits for a long."""
    digits = len(str(header.n_channels * header.info["n_times_raw"]))
    return -digits if needs_network else digits
