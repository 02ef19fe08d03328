"""The `nasion` command. Its flags come from the options and the settings."""

import argparse
import io
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from threading import current_thread, main_thread
from typing import TYPE_CHECKING, Any, Literal, NoReturn, get_args, get_origin

from pydantic import BaseModel, ValidationError

import nasion
from nasion.errors import InputError, suggest
from nasion.limits import Limits
from nasion.options import OPTIONS, CalibrateOptions, Kind, Options, Precision, spell
from nasion_service.cli import console
from nasion_service.server.settings import Settings

if TYPE_CHECKING:
    from nasion_service.client import Client

JOBS: dict[Kind, str] = {
    "reconstruct": "Rebuild the marked channels and spans of recordings.",
    "preprocess": "Turn recordings into ZUNA's input windows, as Arrow files.",
    "embed": "Turn recordings into ZUNA's latents, as Arrow files.",
}

# The options that apply where no job is run.
_OF_AN_OUTPUT = ("model", "add_channels", "channels", "max_rebuilt")
DETECTING = [x for x in Options.model_fields if x not in (*_OF_AN_OUTPUT, "detect", "marks")]
CALIBRATING = [x for x in Options.model_fields if x not in _OF_AN_OUTPUT]
LIVE = ["bad_channels", "detect", "montage", "exclude", "unit"]


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"nasion: {message}. See {self.prog} --help.\n")


def main(arguments: Sequence[str] | None = None) -> int:
    # Under PYTHONUNBUFFERED, print writes the newline apart, and a log line can land before it.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True, write_through=False)
    parsed, unknown = build_parser().parse_known_args(arguments)
    given = vars(parsed)
    command, flags = given.pop("command"), given.pop("flags")
    try:
        if unknown:
            raise InputError(f"Unknown option {unknown[0]!r}.{suggest(unknown[0], flags)}")
        if command != "serve":  # whose settings hold the limits
            _set_limits(given)
        return _run_study(command, given) if command in OPTIONS else OTHERS[command](given)
    except (InputError, OSError) as error:
        print(f"nasion: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt as interrupt:
        return _exit_code(interrupt)


def build_parser() -> argparse.ArgumentParser:
    parser = Parser(prog="nasion", description="Repair EEG, and measure how far to trust it.")
    parser.add_argument("--version", action="version", version=f"nasion {nasion.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, purpose: str, **more: Any) -> argparse.ArgumentParser:
        # No abbreviations: a later flag could make one ambiguous, and break a script.
        return commands.add_parser(
            name, help=purpose, description=purpose, allow_abbrev=False, **more
        )

    for kind, purpose in JOBS.items():
        job = command(kind, purpose)
        _add_job_flags(job, kind)
        _add_fields(job, OPTIONS[kind], "options")
    detect = command("detect", "List what looks broken, in a table to edit and give as --marks.")
    _add_inputs(detect, "A .tsv file.", "Replace that table, and any edits in it.")
    said = "Write an HTML report for each recording, into a folder beside the table."
    detect.add_argument("--report", action="store_true", help=said)
    _add_fields(detect, Options, "options", only=DETECTING)
    calibrate = command("calibrate", "Learn how a cap's electrodes relate, while they all work.")
    calibrate.add_argument("input", type=Path, metavar="INPUT", help="A minute is enough.")
    calibrate.add_argument("-o", "--output", required=True, type=Path, help="NAME.calibration")
    said = "Replace a file of that name. An earlier calibration is replaced in any case."
    calibrate.add_argument("--overwrite", action="store_true", help=said)
    _add_fields(calibrate, CalibrateOptions, "options", only=CALIBRATING)
    live = command("live", "Repair an LSL stream while it is being recorded.")
    _add_live_flags(live)
    _add_fields(live, Options, "options", only=LIVE)
    for opening in commands.choices.values():  # all so far open a recording
        _add_fields(opening, Limits, "limits, each also a NASION_* variable")
    variables = "Each flag is also a NASION_* variable. NASION_TOKEN is the bearer token."
    _add_fields(command("serve", "Run the service.", epilog=variables), Settings, "settings")
    doctor = command("doctor", "Try what this machine can do, and print it.", epilog=variables)
    doctor.add_argument("--server", metavar="URL", help="Try each node of this server instead.")
    _add_fields(doctor, Settings, "settings", only=("model", "precision", "data_dir", "store"))
    return parser


def _add_inputs(parser: argparse.ArgumentParser, output: str, overwrite: str) -> None:
    add = parser.add_argument
    said = "Files, folders, or a BIDS dataset or part of one. Each may be s3://bucket/prefix."
    add("inputs", nargs="+", type=Path, metavar="INPUT", help=said)
    add("-o", "--output", required=True, type=Path, help=output)
    add("--overwrite", action="store_true", help=overwrite)
    add = parser.add_argument_group("a study").add_argument
    said = "Only these BIDS subjects, such as 01 02."
    add("--participant-label", nargs="+", action="extend", metavar="LABEL", help=said)
    add("--shard", metavar="I/N", help="Only the I-th of every N recordings, counted from 1.")
    said = "Recordings at once. Default: one for each core, as far as the memory allows."
    add("--jobs", metavar="N", help=said)
    said = "Run on this Ray cluster, such as auto. Its nodes must see the same files."
    add("--ray-address", metavar="ADDRESS", help=said)


def _add_live_flags(parser: argparse.ArgumentParser) -> None:
    add = partial(parser.add_argument, default=argparse.SUPPRESS)
    what = parser.add_mutually_exclusive_group(required=True).add_argument
    what("--source", metavar="NAME", help="The stream to read.")
    said = "Play this recording, or a simulated one, break a channel and mend it."
    what("--demo", nargs="?", const=True, type=Path, metavar="RECORDING", help=said)
    how = partial(parser.add_mutually_exclusive_group().add_argument, default=argparse.SUPPRESS)
    how("--calibration", type=Path, metavar="FILE", help="A calibration, or an earlier recording.")
    how(
        "--calibrate", type=float, metavar="SECONDS", help="Learn from the first ones. Default: 60."
    )
    add("--name", help="Of the repaired stream. Default: the source's, and -repaired.")
    add("--ch-names", metavar="LIST", help="All channels in order, if the stream names none.")
    add("--wait", type=float, metavar="SECONDS", help="For the source to appear. Default: 10.")
    add("--local", action="store_true", help="Keep LSL to this machine, off the lab's network.")
    add("--model", help="Only kriging keeps up with a stream.")
    add("--fill", help="scaled, the default, for band power; mean for the closest waveform.")


def _add_job_flags(parser: argparse.ArgumentParser, kind: Kind) -> None:
    add = parser.add_argument
    again = "Redo what is done, and replace files that were edited or are not nasion's."
    _add_inputs(parser, "A folder or, for one input, a file.", again)
    add("--server", metavar="URL", help="Send the work to this nasion server.")
    if kind == "reconstruct":
        formats = ["same", "fif", "edf", "bdf", "brainvision", "eeglab"]
        said = (
            "Of the files in a folder. same: each input's own file, with only the repair changed. "
            "Default: same where the file can be patched, and else fif."
        )
        add("--format", choices=formats, help=said)
        said = "Write an HTML report beside each output or, for one input, to this file."
        add("--report", nargs="?", const=True, default=False, type=Path, metavar="FILE", help=said)
    else:
        layouts = ["arrow", "zuna-rs"]
        add("--layout", dest="format", choices=layouts, default="arrow", help="Of the files.")
    if kind != "preprocess":
        add("--precision", choices=get_args(Precision), default="auto", help="Of ZUNA's products.")


def _add_fields(
    parser: argparse.ArgumentParser, model: type[BaseModel], title: str, only: Sequence[str] = ()
) -> None:
    group = parser.add_argument_group(title)
    for name in only or model.model_fields:
        field = model.model_fields[name]
        if name == "token":  # a command line is visible to every user of the machine
            continue
        said = [field.description or ""]
        said += [f"Example: {example}" for example in field.examples or []]
        if field.default not in (None, [], {}) or field.default == 0:
            said.append(f"Default: {spell(field.default).lower()}.")
        details: dict[str, Any] = {"help": " ".join(said).replace("%", "%%")}
        flag = name.replace("_", "-")
        if field.annotation is bool:
            details |= {"nargs": "?", "const": "true", "metavar": "true|false"}
            if field.default:
                off: dict[str, Any] = {"dest": name, "action": "store_false"}
                group.add_argument(f"--no-{flag}", default=argparse.SUPPRESS, **off)
        elif get_origin(field.annotation) is Literal:
            details["metavar"] = "|".join(get_args(field.annotation))
        elif get_origin(field.annotation) in (list, dict):
            details |= {"action": _Joining, "metavar": "LIST"}
        group.add_argument(f"--{flag}", default=argparse.SUPPRESS, **details)
    parser.set_defaults(flags=list(parser._option_string_actions))


class _Joining(argparse.Action):
    """A repeated flag makes a longer list."""

    def __call__(self, parser: Any, namespace: Any, values: Any, flag: str | None = None) -> None:
        setattr(namespace, self.dest, f"{getattr(namespace, self.dest, '')},{values}".strip(","))


class _Stopped(KeyboardInterrupt):
    """By the signal whose number it holds."""


def _exit_code(interrupt: KeyboardInterrupt) -> int:
    """As a shell gives it."""
    return 128 + int(interrupt.args[0] if isinstance(interrupt, _Stopped) else signal.SIGINT)


@contextmanager
def _unwinding_when_stopped() -> Iterator[None]:
    """A command that is told to stop unwinds as after Ctrl-C, and so leaves no drafts behind."""

    def stop(number: int, frame: object) -> None:
        raise _Stopped(number)

    names = ("SIGTERM", "SIGHUP") if current_thread() is main_thread() else ()
    numbers = [getattr(signal, name) for name in names if hasattr(signal, name)]
    # One that is ignored, as under nohup, stays so.
    numbers = [number for number in numbers if signal.getsignal(number) == signal.SIG_DFL]
    for number in numbers:
        signal.signal(number, stop)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)


def _set_limits(given: dict[str, Any]) -> None:
    if limits := {name: given.pop(name) for name in Limits.model_fields if name in given}:
        if given.get("server"):
            raise InputError("A server has its own limits: set them on `nasion serve`.")
        nasion.set_limits(**limits)


def _settings(given: dict[str, Any]) -> Settings:
    try:
        return Settings(**given)
    except ValidationError as error:
        fault = error.errors()[0]
        flag = str(fault["loc"][0]).replace("_", "-")
        raise InputError(f"--{flag}: {fault['msg'].removeprefix('Value error, ')}.") from None


def _serve(given: dict[str, Any]) -> int:
    settings = _settings(given)
    from nasion_service.server.serve import serve

    serve(settings)
    return 0


def _doctor(given: dict[str, Any]) -> int:
    from nasion_service.cli.doctor import doctor, doctor_of_server

    if server := given.pop("server"):
        if given:
            raise InputError("With --server, the server's own settings count: give no other flag.")
        return doctor_of_server(server)
    return doctor(_settings(given))


def _take_options(model: type[Options], given: dict[str, Any]) -> dict[str, Any]:
    """Checked here, so that a slip is told before MNE has loaded."""
    options = {name: given.pop(name) for name in model.model_fields if name in given}
    model.parse(options)
    return options


def _run_study(kind: Kind, given: dict[str, Any]) -> int:
    options = _take_options(OPTIONS[kind], given)
    from nasion.study import run_study

    with _unwinding_when_stopped(), _connected(given.pop("server", None)) as server:
        result = run_study(kind, options=options, server=server, **given)
    (console.show_searches if kind == "detect" else console.show_study)(result)
    return int(any(row.status == "failed" for row in result.rows))


@contextmanager
def _connected(url: str | None) -> Iterator["Client | None"]:
    if url is None:
        yield None
        return
    from nasion.atomic import discard_own_drafts
    from nasion_service.client import Client

    with Client(url) as client:
        try:
            yield client
        except KeyboardInterrupt as interrupt:
            print("\nnasion: the server goes on. Run this again to collect.", file=sys.stderr)
            discard_own_drafts()
            os._exit(_exit_code(interrupt))  # threads that wait on the network cannot be stopped


def _calibrate(given: dict[str, Any]) -> int:
    options = _take_options(CalibrateOptions, given)
    with _unwinding_when_stopped():
        calibration = nasion.calibrate(given["input"], **options)
        console.say(
            f"Learnt {len(calibration.channels)} channels from {calibration.seconds:.0f} s.",
            *(f"Warning: {warning}" for warning in calibration.warnings),
            f"Wrote {calibration.save(given['output'], given['overwrite'])}",
        )
    return 0


def _live(given: dict[str, Any]) -> int:
    options = Options.parse(_take_options(Options, given))
    from nasion.live import lsl
    from nasion_service.cli.status import Status
    from nasion_service.live import Stream, demo

    if given.pop("local", False):
        lsl.keep_to_this_machine()
    with _unwinding_when_stopped(), Status() as status:
        if played := given.pop("demo"):
            demo(None if played is True else played, options, status, given.get("fill", "scaled"))
        else:
            Stream(options=options, **given).run(status)
    return 0


OTHERS = {"calibrate": _calibrate, "live": _live, "serve": _serve, "doctor": _doctor}
