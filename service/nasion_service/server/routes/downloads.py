"""A stored file as a reply, whole or in the ranges that are asked for (RFC 9110)."""

import hashlib
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from email.utils import formatdate
from urllib.parse import quote

from fastapi import HTTPException
from fastapi.responses import StreamingResponse
from starlette.datastructures import Headers
from starlette.types import Receive, Scope, Send

from nasion.store import Stored

CHUNK = 4 << 20  # bytes
MOST_RANGES = 100  # with more, the whole file is sent


@contextmanager
def unless_deleted() -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise HTTPException(404, "The job is being deleted, and its result is gone.") from None


class Download(StreamingResponse):
    """The file is opened at once, so a delete comes first and gives a 404, or comes too late."""

    def __init__(self, file: Stored, name: str, media_type: str, inline: bool = False) -> None:
        with unless_deleted():
            stored_at = file.store.stored_at(file.key)
            self._file = file.store.stream(file.key)
        self._size = self._file.seek(0, 2)
        named = f'filename="{name}"' if quote(name) == name else f"filename*=utf-8''{quote(name)}"
        tag = hashlib.sha256(f"{stored_at} {self._size}".encode()).hexdigest()[:32]
        headers = {
            "Accept-Ranges": "bytes",
            "Content-Disposition": f"{'inline' if inline else 'attachment'}; {named}",
            "ETag": f'"{tag}"',
            "Last-Modified": formatdate(stored_at, usegmt=True),
        }
        self._parts: list[bytes | range] = [range(self._size)]
        super().__init__(self._chunks(), headers=headers, media_type=media_type)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._file:
            asked = Headers(scope=scope)
            same_file = None, self.headers["etag"], self.headers["last-modified"]
            if "range" in asked and asked.get("if-range") in same_file:
                self._restrict(_ranges(asked["range"], self._size))
            self.headers["Content-Length"] = str(sum(map(len, self._parts)))
            await super().__call__(scope, receive, send)

    def _restrict(self, ranges: list[range]) -> None:
        if len(ranges) > MOST_RANGES or sum(map(len, ranges)) > self._size:
            return
        self.status_code = 206
        places = [f"bytes {part.start}-{part.stop - 1}/{self._size}" for part in ranges]
        if len(ranges) == 1:
            self.headers["Content-Range"], self._parts = places[0], [*ranges]
            return
        boundary, self._parts = secrets.token_hex(13), []
        for part, place in zip(ranges, places, strict=True):
            head = f"--{boundary}\r\nContent-Type: {self.media_type}\r\nContent-Range: {place}"
            self._parts += [f"{head}\r\n\r\n".encode(), part, b"\r\n"]
        self._parts.append(f"--{boundary}--".encode())
        self.headers["Content-Type"] = f"multipart/byteranges; boundary={boundary}"

    def _chunks(self) -> Iterator[bytes]:
        for part in self._parts:
            if isinstance(part, bytes):
                yield part
                continue
            self._file.seek(part.start)
            for start in part[::CHUNK]:
                yield self._file.read(min(CHUNK, part.stop - start))


def _ranges(header: str, size: int) -> list[range]:
    unit, _, items = header.lower().replace(" ", "").partition("=")
    ranges = []
    for item in filter(None, items.split(",")):
        if unit == "bytes" and (match := re.fullmatch(r"([0-9]{1,30})-([0-9]{0,30})", item)):
            ranges.append(range(int(match[1]), min(size, int(match[2] or size) + 1)))
        elif unit == "bytes" and re.fullmatch(r"-[0-9]{1,30}", item):  # the last so many
            ranges.append(range(max(0, size + int(item)), size))
    if any(part.start >= size for part in ranges):
        whole = {"Content-Range": f"bytes */{size}"}
        raise HTTPException(416, "That Range is not in the file.", whole)
    if not ranges or not all(ranges):
        raise HTTPException(400, "That Range is not in the file.")
    return ranges
