"""Inputs that are spelt `source:NAME/PATH`: the recordings of a server's source."""

from dataclasses import replace
from pathlib import Path

from nasion.errors import InputError
from nasion.recording import extension
from nasion.store.mirror import Version, version_of
from nasion.study.finding import Found, Item, LeftOut
from nasion.study.work import Server
from nasion.wording import SOURCE, in_source


def find_on_server(
    server: Server | None, inputs: list[Path], output: Path, format: str | None, adds_channels: bool
) -> Found:
    """The server does the search, and says of each recording when it has changed."""
    if server is None:
        raise InputError(
            "An input that begins with source: lies on a server. Give --server too, which all "
            "commands but detect take."
        )
    if not all(map(in_source, inputs)):
        raise InputError("Give a source's recordings and other ones in two runs. They add up.")
    spellings = [path.as_posix().removeprefix(SOURCE) for path in inputs]
    answer = server.recordings(spellings, format, adds_channels)
    items = []
    for found in answer["recordings"]:
        main, within = Path(SOURCE + found["source"]), Path(found["output"])
        if within.anchor or ".." in within.parts:
            raise InputError(f"The server would put an output outside {output}: {within}.")
        item = Item(found["name"], output / within, (main,), main.parent, found["size"])
        items.append(replace(item, on_server=found["version"]))
    if extension(output) and not output.is_dir():
        if len(items) > 1:
            raise InputError(f"{output.name} is one file. For several recordings, give a folder.")
        items = [replace(items[0], target=output)]
    # The server may run on this machine, where the output could be the source's own folder.
    for item, found in zip(items, answer["recordings"], strict=True):
        if item.target.exists() and version_of(item.target) == Version(
            item.size, found["modified_ns"]
        ):
            raise InputError(f"The output would overwrite the input {item.target.name}.")
    return items, [LeftOut(Path(SOURCE + path), reason) for path, reason in answer["left_out"]]
