"""The forms: read as they arrive, and described for the OpenAPI page and for our own."""

import hashlib
import json
import re
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from fastapi import HTTPException, Request
from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header
from starlette.concurrency import run_in_threadpool

from nasion.errors import InputError, TooLargeError
from nasion.limits import MEGABYTE
from nasion.options import FILE_OPTIONS, OPTIONS, Options
from nasion_service.server.problems import DISK_FULL
from nasion_service.server.settings import Settings

if TYPE_CHECKING:
    from python_multipart.multipart import MultipartCallbacks

MOST_PARTS = 1000
MOST_TEXT_BYTES = 4 * MEGABYTE
FILES = {
    "type": "array",
    "items": {"type": "string", "format": "binary"},
    "description": "The recording. Repeat it for a format of several files, and for a positions "
    "file, mask or calibration that the option of that name then names.",
}
SOURCE = {
    "type": "string",
    "default": "",
    "description": "In place of `file`: NAME/PATH of a recording in one of the server's sources.",
}


@dataclass
class Form:
    fields: dict[str, str] = field(default_factory=dict)
    digests: dict[str, str] = field(default_factory=dict)  # of each file, by its name

    @property
    def fingerprint(self) -> str:
        """Tells whether a request with a known Idempotency-Key is the same as the first."""
        request = json.dumps([self.fields, self.digests], sort_keys=True)
        return hashlib.sha256(request.encode()).hexdigest()


async def read_form(request: Request, folder: Path, settings: Settings) -> Form:
    media_type, parameters = parse_options_header(request.headers.get("content-type"))
    if media_type.lower() != b"multipart/form-data" or not parameters.get(b"boundary"):
        raise HTTPException(415, "Send a multipart form, as curl -F file=@recording.fif does.")
    room = shutil.disk_usage(folder).free - settings.min_free_mb * MEGABYTE

    def require_room(size: int) -> None:
        if size > settings.max_upload_mb * MEGABYTE:
            raise TooLargeError(
                f"The upload is past this server's limit of {settings.max_upload_mb} MB. Send "
                "a shorter recording, or raise --max-upload-mb."
            )
        if size > room:
            raise HTTPException(507, DISK_FULL)

    require_room(int(request.headers.get("content-length", 0)))
    parts, size = _Parts(folder), 0
    try:
        parser = MultipartParser(parameters[b"boundary"], parts.callbacks())
        async for chunk in request.stream():
            require_room(size := size + len(chunk))
            await run_in_threadpool(parser.write, chunk)
    except (FormParserError, UnicodeError):
        raise HTTPException(400, "The form is not valid multipart with UTF-8 text.") from None
    finally:
        parts.close_file()
    if not parts.complete:
        raise HTTPException(400, "The form ends before its last boundary: send it again.")
    return parts.form


def bare_name(given: str) -> str:
    """A file's own name, without any folder that the sender put before it."""
    name = re.split(r"[/\\]", given)[-1]
    if (
        name == ".source"
        or not name.strip(". ")
        or len(name.encode()) > 200
        or re.search(r"[\x00-\x1f\x7f]", name)
    ):
        raise InputError(f"{name!r:.80} cannot be a file's name here: rename the file.")
    return name


class _Parts:
    """Takes the parser's events.

    Starlette's own parser would copy each file a second time. Werkzeug's adds a byte to a file
    when a chunk ends within the last boundary.
    """

    def __init__(self, folder: Path) -> None:
        self.folder, self.form, self.complete = folder, Form(), False
        self._file: BinaryIO | None = None
        self._count = self._text_size = 0

    def callbacks(self) -> "MultipartCallbacks":
        return {
            "on_part_begin": self._begin,
            "on_header_field": lambda data, a, b: self._hold(self._header, data[a:b]),
            "on_header_value": lambda data, a, b: self._hold(self._value, data[a:b]),
            "on_header_end": self._header_end,
            "on_headers_finished": self._open,
            "on_part_data": self._data,
            "on_part_end": self._end,
            "on_end": lambda: setattr(self, "complete", True),
        }

    def close_file(self) -> None:
        file, self._file = self._file, None
        if file:
            file.close()

    def _begin(self) -> None:
        self._count += 1
        if self._count > MOST_PARTS:
            raise TooLargeError(f"The form has more than {MOST_PARTS} parts. Join lists by commas.")
        self._header, self._value = bytearray(), bytearray()
        self._disposition: dict[bytes, bytes] = {}

    def _hold(self, buffer: bytearray, data: bytes) -> None:
        self._text_size += len(data)
        if self._text_size > MOST_TEXT_BYTES:
            raise TooLargeError(
                f"The form's text is past the limit of {MOST_TEXT_BYTES // MEGABYTE} MB. Send the "
                "recording as a file, and many spans as its annotations."
            )
        buffer += data

    def _header_end(self) -> None:
        if self._header.lower() == b"content-disposition":
            self._disposition = parse_options_header(bytes(self._value))[1]
        self._header, self._value = bytearray(), bytearray()

    def _open(self) -> None:
        self._field = self._disposition.get(b"name", b"").decode()
        if not (given := self._disposition.get(b"filename")):
            return
        if self._field not in ("file", *FILE_OPTIONS):
            raise InputError(f"{self._field!r:.80} takes no file. Send recordings as `file`.")
        self._name, self._digest = bare_name(given.decode()), hashlib.sha256()
        try:
            self._file = (self.folder / self._name).open("xb")
        except FileExistsError:
            raise InputError(f"Two files are named {self._name!r}: send one recording.") from None

    def _data(self, data: bytes, start: int, stop: int) -> None:
        if self._file is None:
            return self._hold(self._value, data[start:stop])
        chunk = memoryview(data)[start:stop]
        self._file.write(chunk)
        return self._digest.update(chunk)

    def _end(self) -> None:
        value = self._value.decode().strip()
        if self._file:
            self.close_file()
            self.form.digests[self._name] = self._digest.hexdigest()
            value = self._name if self._field in FILE_OPTIONS else ""
        if value:  # an empty field means its default, and a repeated one a longer list
            earlier = self.form.fields.get(self._field)
            self.form.fields[self._field] = f"{earlier},{value}" if earlier else value


def request_body(properties: dict[str, Any]) -> dict[str, Any]:
    schema = {"type": "object", "properties": properties}
    return {
        "requestBody": {"required": True, "content": {"multipart/form-data": {"schema": schema}}}
    }


def job_form() -> dict[str, Any]:
    """Every field is text, and starts empty so that the OpenAPI page sends only what is typed."""
    fields: dict[str, Any] = {
        "file": FILES,
        "upload": _text("In place of `file`: the id of an earlier upload."),
        "source": SOURCE,
        "kind": _text("Default: reconstruct.") | {"enum": ["", *OPTIONS]},
    }
    for options in OPTIONS.values():
        for name, control in controls(options).items():
            kinds = [kind for kind, other in OPTIONS.items() if name in other.model_fields]
            said, default = [control["help"]], name != "model" and control["default"]
            said += [f"Default: {default}."] if default else []
            said += [f"Example: {control['example']}"] if control["example"] else []
            said += [f"For {' and '.join(kinds)}."] if len(kinds) < len(OPTIONS) else []
            choices = ["true", "false"] if control["switch"] else control["choices"]
            one_of = {"enum": ["", *choices]} if choices and not control["many"] else {}
            fields.setdefault(name, _text(" ".join(said)) | one_of)
    return request_body(fields)


def _text(description: str) -> dict[str, Any]:
    return {"type": "string", "default": "", "description": description}


def controls(options: type[Options]) -> dict[str, dict[str, Any]]:
    """By option: its help, its default and an example as the form's text, and its choices."""
    defaults, schemas = options().model_dump(mode="json"), options.model_json_schema()["properties"]
    return {name: _control(schema, defaults[name]) for name, schema in schemas.items()}


def _control(schema: dict[str, Any], default: Any) -> dict[str, Any]:
    given = schema.get("anyOf", [schema])[0]  # the other member is null
    several = given.get("items", {}).get("enum")
    return {
        "help": schema["description"],
        "default": _as_typed(default),
        "example": next(iter(schema.get("examples", [])), None),
        "switch": isinstance(default, bool),
        "many": bool(several),
        "choices": several or given.get("enum"),
    }


def _as_typed(value: Any) -> str:
    if isinstance(value, list | dict):
        return ", ".join(value)
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
