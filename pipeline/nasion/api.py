"""The Python interface: each call runs the stages in this process."""

import html
import io
import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import wraps
from inspect import signature
from itertools import compress
from pathlib import Path
from typing import Any, Literal, ParamSpec, TypeAlias, TypeVar

import mne
import pyarrow as pa
from numpy.typing import ArrayLike
from pyarrow import csv
from threadpoolctl import threadpool_limits

from nasion import jobs
from nasion.atomic import Guard, Inputs, is_sealed, staging
from nasion.datasets import made_from
from nasion.errors import InputError, RepairWarning
from nasion.executors import OnDemandExecutor
from nasion.jobs import calibrate_recording, load_calibration, make_request, run_here
from nasion.live import Live, require_live_model
from nasion.options import (
    DEFAULT_DETECT_KINDS,
    CalibrateOptions,
    DetectKind,
    GivenCalibration,
    GivenMarks,
    Options,
    Precision,
    RepairOptions,
    require_known,
)
from nasion.recording import (
    Inst,
    Writable,
    inputs_of,
    marks_table,
    open_recording,
    output_for,
    with_remarks,
)
from nasion.repair import CalibrationFit, calibration_file
from nasion.report import Evidence, gather, render_report, write_report
from nasion.study import Server, run_study
from nasion.wording import count, spelt

PathLike: TypeAlias = str | os.PathLike[str]
Source: TypeAlias = PathLike | mne.io.BaseRaw | mne.BaseEpochs
ChannelNames: TypeAlias = str | Sequence[str]
Marks: TypeAlias = "PathLike | pa.Table | Findings | None"
_PATH = str | os.PathLike
P = ParamSpec("P")
T = TypeVar("T")


def _explaining_unknown_options(function: Callable[P, T]) -> Callable[P, T]:
    """Answer a misspelt keyword with the nearest option, as the command and the server do."""
    known = signature(function).parameters

    @wraps(function)
    def checked(*args: P.args, **keywords: P.kwargs) -> T:
        require_known(keywords, known)
        return function(*args, **keywords)

    return checked


def _options_among(arguments: dict[str, Any]) -> dict[str, Any]:
    """Return a public function's options, given its `locals()` before it has made any."""
    return {name: x for name, x in arguments.items() if name not in ("recording", "precision")}


def _warn(said: Iterable[str]) -> None:
    """Raise warnings at the line that called a public function."""
    for warning in said:
        warnings.warn(warning, RepairWarning, stacklevel=4)


@dataclass(frozen=True, repr=False, kw_only=True)
class _Reported:
    """A finished job, which has a summary and a report."""

    summary: dict[str, Any]
    _evidence: Evidence = field(compare=False)
    _inputs: Inputs = field(compare=False)

    def __repr__(self) -> str:
        warned = self.summary["warnings"]
        suffix = f" {count(len(warned), 'warning')}." if warned else ""
        said = f"{self.summary['verdict']} | {self.summary['message']}{suffix}"
        return f"<{type(self).__name__} | {said}>"

    def _repr_html_(self) -> str:
        """Show the report in a notebook. The frame keeps the two pages' styles apart."""
        page = html.escape(render_report(self._evidence))
        style = "width: 100%; height: 40em; border: 0"
        return f'<iframe title="nasion report" sandbox srcdoc="{page}" style="{style}"></iframe>'

    def report(self, path: PathLike, overwrite: bool = False) -> Path:
        """Write one self-contained HTML page on the job, and return its path.

        It shows the job as it was done, whatever has been done to any recording since.

        Parameters
        ----------
        path : path
            Ends in ``.html``.
        overwrite : bool
            Whether to replace a file of that name. An unedited report is replaced in any case.
        """
        return write_report(self._evidence, path, Guard(self._inputs, overwrite, is_sealed))


@dataclass(frozen=True, repr=False, kw_only=True)
class Findings(_Reported):
    """What `detect` found.

    Attributes
    ----------
    bads : list of str
        The channels that are broken throughout, as for ``raw.info["bads"]``. That includes those
        of which ``detect=True`` would rebuild only some frequencies.
    annotations : mne.Annotations
        The spans to repair, each with its channels, and the stretches to reject, as for
        ``raw.set_annotations``. For epochs, onsets count as if these lay end to end.
    summary : dict
        With ``suspects``, ``stretches``, and the verdict that ``detect=True`` would get.
    """

    bads: list[str]
    annotations: mne.Annotations
    _detected: jobs.Detected = field(compare=False)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Offer the table of marks, to ``pyarrow.table(findings)`` and to the option ``marks``."""
        tsv = io.BytesIO(marks_table.as_tsv(self._detected.marks))
        names = csv.ConvertOptions(column_types={"recording": "string", "channel": "string"})
        table = csv.read_csv(tsv, None, csv.ParseOptions(delimiter="\t"), names)
        return table.__arrow_c_stream__(requested_schema)

    def save(self, path: PathLike, overwrite: bool = False) -> Path:
        """Write the table of marks, to edit and then give as `reconstruct`'s ``marks``.

        Parameters
        ----------
        path : path
            Ends in ``.tsv``.
        overwrite : bool
            Whether to replace a file of that name, and any edits in it.
        """
        if (path := Path(path).expanduser()).suffix.lower() != ".tsv":
            raise InputError(f"{path} is no .tsv file. Name one, such as marks.tsv.")
        with Guard(self._inputs, overwrite).writing(path) as draft:
            self._detected.save(draft)
        return path


@dataclass(frozen=True, repr=False, kw_only=True)
class Result(_Reported):
    """A finished repair.

    Attributes
    ----------
    raw : mne.io.Raw or mne.Epochs
        The recording with its marked samples rebuilt. It is loaded if the input was. Otherwise it
        reads the input file as it goes, like any lazy Raw: call ``load_data`` to change it.
        It raises an InputError once that file has changed.
    summary : dict
        What was rebuilt, what was left, and how far to trust it.
    """

    raw: Inst
    _writable: Writable = field(compare=False)

    def save(self, path: PathLike, overwrite: bool = False) -> Path:
        """Write the repair as it was made, whatever has been done to `raw` since.

        If the input was a path and this is its format, the output is a copy of that file in which
        only the rebuilt samples differ. Any other format is a conversion. `summary` then says,
        among its notes, what this format lost.

        Parameters
        ----------
        path : path
            Its extension gives the format. All files are written, or none.
        overwrite : bool
            Whether to replace an earlier output. An input is never replaced.

        Returns
        -------
        path : Path
        """
        path = self._writable.save(Path(path).expanduser(), Guard(self._inputs, overwrite))[0]
        self.summary.update(with_remarks(self.summary, path))
        for warning in output_for(self.summary, path).get("warnings", ()):
            warnings.warn(warning, RepairWarning, stacklevel=2)
        return path


@dataclass(frozen=True, eq=False, repr=False)
class Calibration:
    """How each electrode on one head relates to the others. `calibrate` makes one."""

    _fit: CalibrationFit
    _inputs: Inputs = field(default_factory=Inputs)

    def __repr__(self) -> str:
        return f"<Calibration | {len(self.channels)} channels, {self.seconds:.0f} s>"

    @property
    def channels(self) -> list[str]:
        """The EEG channels that worked, and so were learnt."""
        return list(compress(self._fit.names, self._fit.known))

    @property
    def seconds(self) -> float:
        """How much clean signal it was learnt from."""
        return self._fit.seconds

    @property
    def warnings(self) -> list[str]:
        """What was wrong with its recording, such as a channel that was broken already."""
        return list(self._fit.warnings)

    def live(
        self,
        bad_channels: Sequence[str] | None = None,
        *,
        detect: bool = False,
        ch_names: Sequence[str] | None = None,
        sfreq: float | None = None,
        model: str = "kriging",
        fill: Literal["scaled", "mean"] = "scaled",
    ) -> Live:
        """Start the repair of a stream, whose chunks then go to `Live.push`.

        Parameters
        ----------
        bad_channels : list of str
            The channels to rebuild. Default: those that were marked in the calibration.
        detect : bool
            Also take over a channel that goes flat, saturates or turns to noise, until it recovers.
        ch_names : list of str
            The rows of a chunk. Default: all channels of the calibration's recording, in order.
        sfreq : float
            The stream's rate in Hz. Default: the calibration's.
        model : {"kriging"}
            No other can keep up with a stream.
        fill : {"scaled", "mean"}
            ``"scaled"`` for averages and band power, ``"mean"`` for the closest waveform.
        """
        require_live_model(model)
        return Live(self._fit, ch_names, sfreq, bad_channels, detect, fill)

    def save(self, path: PathLike, overwrite: bool = False) -> Path:
        """Write the calibration, whole or not at all, and return its path.

        Parameters
        ----------
        path : path
            By custom it ends in ``.calibration``.
        overwrite : bool
            Whether to replace a file of that name. An earlier calibration is replaced in any case.
        """
        path = Path(path).expanduser()
        with Guard(self._inputs, overwrite, _is_whole_calibration).writing(path) as draft:
            calibration_file.write_calibration(self._fit, draft)
        return path


def _is_whole_calibration(path: Path) -> bool:
    """Its file holds a checksum, so one that has been edited cannot be read."""
    with suppress(InputError):
        return bool(read_calibration(path))
    return False


@_explaining_unknown_options
def calibrate(
    recording: Source,
    *,
    model: Literal["kriging"] = "kriging",
    bad_channels: ChannelNames = (),
    bad_spans: str | Sequence[str | Sequence[float | str]] = (),
    exclude: ChannelNames = (),
    add_channels: ChannelNames = (),
    channels: ChannelNames | PathLike | mne.channels.DigMontage | None = None,
    montage: PathLike | mne.channels.DigMontage | None = None,
    mask: PathLike | ArrayLike | None = None,
    marks: Marks = None,
    sfreq: float | None = None,
    unit: Literal["V", "mV", "uV"] | None = None,
    channel_delays: str | Mapping[str, int] | None = None,
    detect: bool = False,
    detect_kinds: str | Sequence[DetectKind] = DEFAULT_DETECT_KINDS,
    reject: bool = False,
    max_rebuilt: float | None = None,
) -> Calibration:
    """Learn each electrode's relation to the others, from a run in which they worked.

    Parameters
    ----------
    recording : path, mne.io.Raw or mne.Epochs
        Not modified. A minute is enough. Channels that are plainly broken are left out.
    model : {"kriging"}
        No other model can be calibrated.
    bad_channels, bad_spans, mask, marks, detect, detect_kinds, reject, max_rebuilt
        Mark samples, as in `reconstruct`. Nothing is learnt from marked samples.
    exclude, add_channels, channels, montage, sfreq, unit, channel_delays
        Say how to read the recording, as in `reconstruct`.

    Returns
    -------
    calibration : Calibration
        For `reconstruct`'s ``calibration``, or to repair a stream with `Calibration.live`.
    """
    options = _options_among(locals())
    parsed = CalibrateOptions.parse(options)
    with threadpool_limits(1, "blas"):
        fit = calibrate_recording(open_recording(recording, parsed), parsed)
    _warn(fit.warnings)
    return Calibration(fit, inputs_of(recording, options))


def read_calibration(path: PathLike) -> Calibration:
    """Read what `Calibration.save` wrote.

    Raises
    ------
    InputError
        If the file is missing, damaged, or of a later format.
    """
    path = Path(path).expanduser()
    return Calibration(calibration_file.read_calibration(path), Inputs().as_readable_as([path]))


def as_calibration(given: Source | Calibration, options: Options) -> Calibration:
    """Read or learn the `calibration` of a job with `options`."""
    if isinstance(given, Calibration):
        return given
    return Calibration(load_calibration(given, options))


@_explaining_unknown_options
def reconstruct(
    recording: Source,
    *,
    model: PathLike = "kriging",
    bad_channels: ChannelNames = (),
    bad_spans: str | Sequence[str | Sequence[float | str]] = (),
    exclude: ChannelNames = (),
    add_channels: ChannelNames = (),
    channels: ChannelNames | PathLike | mne.channels.DigMontage | None = None,
    montage: PathLike | mne.channels.DigMontage | None = None,
    mask: PathLike | ArrayLike | None = None,
    marks: Marks = None,
    sfreq: float | None = None,
    unit: Literal["V", "mV", "uV"] | None = None,
    channel_delays: str | Mapping[str, int] | None = None,
    detect: bool = False,
    detect_kinds: str | Sequence[DetectKind] = DEFAULT_DETECT_KINDS,
    reject: bool = False,
    max_rebuilt: float | None = None,
    mode: Literal["repair", "denoise"] = "repair",
    fill: Literal["scaled", "mean", "draw", "matrix"] | None = None,
    calibration: Calibration | Source | None = None,
    check: bool = True,
    max_error: float = 0.8,
    annotate: bool = True,
    steps: int | None = None,
    sampler: Literal["euler", "adams"] | None = None,
    seed: int | None = None,
    precision: Precision = "auto",
) -> Result:
    """Rebuild the marked channels and spans of a recording.

    Every option also takes the text that the command line takes, such as ``"Cz,Pz"``.

    Parameters
    ----------
    recording : path, mne.io.Raw or mne.Epochs
        Not modified. Its ``info["bads"]``, and its BAD annotations that name channels, are marks.
    model : str or path
        ``"kriging"`` is fitted to the recording, and ``"spline"`` is MNE's spherical spline.
        ``"zuna1.1"``, ``"zuna1"`` or a checkpoint's folder refine kriging with a network.
        ``"best"`` tries all that are on this machine, and uses the one that does best.
    bad_channels : list of str
        Channels to rebuild, besides the recording's own bad channels. In a bipolar recording, an
        electrode stands for all its channels.
    bad_spans : list of tuple
        Times to rebuild, in seconds from the first sample: ``(start, stop, channel)``, or
        ``(start, stop)`` for all channels.
    exclude : list of str
        Channels that are neither rebuilt nor used.
    add_channels : list of str
        Electrodes that were not recorded, by their standard names, or the name of a montage.
    channels : list of str, str or mne.channels.DigMontage
        Give back exactly these EEG channels, under these names and in this order: a list, or a
        montage. What is missing is added. Other EEG feeds the repair, and is then dropped.
    montage : str, path or mne.channels.DigMontage
        The electrodes' positions: one of MNE's built-in montages, a file, or a DigMontage.
        Default: the recording's own positions, or else those of the channels' standard names.
    mask : array of bool, or path
        Samples to rebuild, with shape (n_channels, n_times) or (n_epochs, n_channels), or a
        ``.npz`` file that holds such an array.
    marks : path, table or Findings
        What `detect` found, as a person has edited it: its file, or a DataFrame or an Arrow table.
    sfreq : float
        The sampling rate of a CSV file, in Hz.
    unit : str
        ``"V"``, ``"mV"`` or ``"uV"``, for channels whose file states none. Default: by their size.
    channel_delays : dict
        For each channel that lags the others, by how many samples.
    detect : bool
        Also rebuild what looks broken, and reject what is lost. Both are listed in either case.
    detect_kinds : list of str
        The kinds of fault that `detect` rebuilds. Default: all but ``"hum"``.
    reject : bool
        Put a ``BAD_nasion`` annotation on the stretches that are lost or loud. A seizure is loud.
    max_rebuilt : float
        Refuse the recording if a larger share of its channels, from 0 to 1, is marked or broken.
    mode : {"repair", "denoise"}
        Replace only the marked samples, or all EEG with ZUNA's reconstruction.
    fill : {"scaled", "mean", "draw", "matrix"}
        ``"scaled"`` for averages and spectra, ``"mean"`` for the closest waveform, ``"draw"`` for
        connectivity, and ``"matrix"`` for ICA. Default: ``"scaled"``, but the spline's is its mean.
        ZUNA takes the first three, and draws if only `steps`, `sampler` or `seed` is given.
    calibration : Calibration, path, mne.io.Raw or mne.Epochs
        What `calibrate` returned, its file, or a recording of the same head in which the bad
        channels still worked.
    check : bool
        Hide some good samples, rebuild them too, and so estimate the repair's error.
    max_error : float
        A bad channel whose expected normalised mean squared error, over all its time, is higher
        is rebuilt, but stays in ``info["bads"]``.
    annotate : bool
        Add annotations that say what was rebuilt.
    steps : int
        The number of steps of ZUNA's draw. Default: 50.
    sampler : {"euler", "adams"}
        For ZUNA's draw: its own sampler, the default, or a second-order one of the same cost.
    seed : int
        The seed of a draw's random numbers. Default: 0.
    precision : {"auto", "float32", "bfloat16", "int8"}
        The arithmetic of ZUNA's large matrix products.

    Returns
    -------
    result : Result

    Raises
    ------
    InputError
        If the recording or an option is refused.
    """
    options = _options_among(locals())
    if isinstance(calibration, Calibration):
        options["calibration"] = GivenCalibration(calibration._fit, "Calibration")
    elif isinstance(calibration, str) and calibration == "auto":
        raise InputError("calibration='auto' looks among a study's runs: use reconstruct_study.")
    repair = run_here(jobs.reconstruct, make_request("reconstruct", recording, precision, options))
    _warn(repair.summary.warnings)
    return Result(
        raw=repair.writable.own_copy(),
        summary=repair.summary.model_dump(mode="json"),
        _evidence=gather(repair.request, repair.summary),
        _writable=repair.writable,
        _inputs=inputs_of(recording, options),
    )


@_explaining_unknown_options
def detect(
    recording: Source,
    *,
    bad_channels: ChannelNames = (),
    bad_spans: str | Sequence[str | Sequence[float | str]] = (),
    exclude: ChannelNames = (),
    montage: PathLike | mne.channels.DigMontage | None = None,
    mask: PathLike | ArrayLike | None = None,
    sfreq: float | None = None,
    unit: Literal["V", "mV", "uV"] | None = None,
    channel_delays: str | Mapping[str, int] | None = None,
    detect_kinds: str | Sequence[DetectKind] = DEFAULT_DETECT_KINDS,
    reject: bool = False,
) -> Findings:
    """List what looks broken in a recording, and give a verdict. Nothing is repaired.

    Parameters
    ----------
    recording : path, mne.io.Raw or mne.Epochs
        Not modified.
    bad_channels, bad_spans, mask
        Mark samples, as in `reconstruct`. They are not judged.
    detect_kinds, reject
        Say what would be repaired and rejected, as in `reconstruct`.
    exclude, montage, sfreq, unit, channel_delays
        Say how to read the recording, as in `reconstruct`.

    Returns
    -------
    findings : Findings
    """
    options = _options_among(locals())
    found = run_here(jobs.detect, request := make_request("detect", recording, "auto", options))
    _warn(found.summary.warnings)
    return Findings(
        bads=found.bads,
        annotations=found.annotations,
        summary=found.summary.model_dump(mode="json"),
        _evidence=gather(request, found.summary),
        _detected=found,
        _inputs=inputs_of(recording, options),
    )


@_explaining_unknown_options
def reconstruct_study(
    inputs: PathLike | Iterable[PathLike],
    output: PathLike,
    *,
    format: Literal["same", "fif", "edf", "bdf", "brainvision", "eeglab"] | None = None,
    overwrite: bool = False,
    report: bool | PathLike = False,
    server: Server | None = None,
    participant_label: str | Sequence[str] | None = None,
    shard: str | None = None,
    jobs: int | None = None,
    ray_address: str | None = None,
    model: PathLike = "kriging",
    bad_channels: ChannelNames = (),
    bad_spans: str | Sequence[str | Sequence[float | str]] = (),
    exclude: ChannelNames = (),
    add_channels: ChannelNames = (),
    channels: ChannelNames | PathLike | mne.channels.DigMontage | None = None,
    montage: PathLike | mne.channels.DigMontage | None = None,
    mask: PathLike | ArrayLike | None = None,
    marks: Marks = None,
    sfreq: float | None = None,
    unit: Literal["V", "mV", "uV"] | None = None,
    channel_delays: str | Mapping[str, int] | None = None,
    detect: bool = False,
    detect_kinds: str | Sequence[DetectKind] = DEFAULT_DETECT_KINDS,
    reject: bool = False,
    max_rebuilt: float | None = None,
    mode: Literal["repair", "denoise"] = "repair",
    fill: Literal["scaled", "mean", "draw", "matrix"] | None = None,
    calibration: Calibration | Source | None = None,
    check: bool = True,
    max_error: float = 0.8,
    annotate: bool = True,
    steps: int | None = None,
    sampler: Literal["euler", "adams"] | None = None,
    seed: int | None = None,
    precision: Precision = "auto",
) -> pa.Table:
    """Repair many recordings into a folder, as ``nasion reconstruct`` does.

    An output that is up to date is skipped. A recording that fails gets a row and a warning, and
    the others go on.

    Parameters
    ----------
    inputs : path, or list of path
        Recordings, folders of them, or a BIDS dataset or part of one. Each may be ``s3://…``.
    output : path
        A folder or, for one recording, a file. It may be ``s3://…``.
    format : {"same", "fif", "edf", "bdf", "brainvision", "eeglab"}
        Of the files in the folder. Default: ``"same"`` wherever a recording's file can be patched,
        and else ``"fif"``.
    overwrite : bool
        Make every output again, and replace files that were edited or are not nasion's. An input
        is never replaced.
    report : bool or path
        Write an HTML report beside each output or, for one recording, to this file.
    server : nasion_service.Client
        Send the work to its server.
    participant_label : str, or list of str
        Only the recordings of these BIDS subjects, such as ``"01"``.
    shard : str
        ``"I/N"`` takes only the I-th of every N recordings, counted from 1.
    jobs : int
        How many recordings run at once, each in a process of its own. Default: one for each core,
        as far as the memory allows. With 0 they run in this process.
    ray_address : str
        Run them on this Ray cluster, such as ``"auto"``. Its nodes must see the same files.
    bad_channels, bad_spans, mask, marks, detect, detect_kinds, reject, max_rebuilt
        Mark samples in every recording, as in `reconstruct`.
    exclude, add_channels, channels, montage, sfreq, unit, channel_delays
        Say how to read every recording, as in `reconstruct`.
    model, mode, fill, calibration, check, max_error, annotate, steps, sampler, seed, precision
        Say how to repair, as in `reconstruct`. In a BIDS study, ``calibration="auto"`` takes the
        nearest run of the same session in which the bad channels worked.

    Returns
    -------
    table : pyarrow.Table
        The folder's ``nasion-summary.csv``: one row for each recording that it holds, those worth
        a second look first. ``status`` is ``done``, ``skipped`` or ``failed``.

    Raises
    ------
    InputError
        If an option, the inputs as a whole, or the output is refused.
    """
    given = _options_among(locals())
    options = {name: given[name] for name in RepairOptions.model_fields if given[name] is not None}
    paths = [inputs] if isinstance(inputs, _PATH | Inst) else list(inputs)
    if not all(isinstance(path, _PATH) for path in [*paths, output]):
        raise InputError("A study's inputs and output are paths. For a Raw, use reconstruct.")
    if isinstance(server, str):
        raise InputError(f"Give server=nasion_service.Client({server!r}), not only its address.")
    # A cluster's nodes do not see this machine's temporary files.
    on_ray = ray_address and isinstance(calibration, Calibration)
    with staging(Path.cwd() if on_ray else None) as folder:
        if isinstance(calibration, Calibration):  # a ledger and a server both know it by its file
            options["calibration"] = calibration.save(folder / "given.calibration")
        if isinstance(table := Options.parse({"marks": marks}).marks, GivenMarks):
            options["marks"] = folder / "marks.tsv"
            options["marks"].write_bytes(table.tsv)
        result = run_study(
            "reconstruct",
            [Path(path).expanduser() for path in paths],
            Path(output).expanduser(),
            options,
            format=format,
            overwrite=overwrite,
            report=Path(report).expanduser() if isinstance(report, _PATH) else bool(report),
            precision=precision,
            server=server,
            participant_label=participant_label,
            shard=shard,
            jobs=jobs,
            ray_address=ray_address,
        )
    failures = [f"{row.name} failed: {row.error}" for row in result.rows if row.status == "failed"]
    left_out = [f"Left out: {spelt(path)} {reason}." for path, reason in result.left_out]
    _warn([*failures, *left_out, *result.warnings])
    return result.as_table()


@_explaining_unknown_options
def preprocess(
    recording: Source,
    *,
    model: PathLike = "zuna1.1",
    bad_channels: ChannelNames = (),
    bad_spans: str | Sequence[str | Sequence[float | str]] = (),
    exclude: ChannelNames = (),
    add_channels: ChannelNames = (),
    channels: ChannelNames | PathLike | mne.channels.DigMontage | None = None,
    montage: PathLike | mne.channels.DigMontage | None = None,
    mask: PathLike | ArrayLike | None = None,
    marks: Marks = None,
    sfreq: float | None = None,
    unit: Literal["V", "mV", "uV"] | None = None,
    channel_delays: str | Mapping[str, int] | None = None,
    detect: bool = False,
    detect_kinds: str | Sequence[DetectKind] = DEFAULT_DETECT_KINDS,
    reject: bool = False,
    max_rebuilt: float | None = None,
    stride: float = 5.0,
    tail: Literal["recipe", "pad", "drop"] = "recipe",
    notch: Literal["auto", "50", "60", "none", 50, 60] = "auto",
) -> pa.RecordBatchReader:
    """Turn a recording into ZUNA's input, one row for each window of 5 s. Needs no weights.

    Parameters
    ----------
    recording : path, mne.io.Raw or mne.Epochs
        Not modified.
    model : str or path
        ``"zuna1.1"``, ``"zuna1"`` or a checkpoint's folder. It decides how windows are scaled.
    bad_channels, bad_spans, mask, marks, detect, detect_kinds, reject, max_rebuilt
        Mark samples, as in `reconstruct`. Marked samples are flagged as dropped.
    exclude, add_channels, channels, montage, sfreq, unit, channel_delays
        Say how to read the recording, as in `reconstruct`.
    stride : float
        Seconds from the start of one window to the start of the next.
    tail : {"recipe", "pad", "drop"}
        Treat a short last window as the model's training did, pad it, or drop it.
    notch : {"auto", 50, 60, "none"}
        Remove mains hum at this frequency and its harmonics. ``"auto"`` does so if it is over a
        tenth of any channel's power.

    Returns
    -------
    epochs : pyarrow.RecordBatchReader
        Batches are computed as they are read, so leave the recording alone until then.
    """
    options = _options_among(locals())
    request = make_request("preprocess", recording, "auto", options)
    windows = jobs.preprocess(request, OnDemandExecutor())
    _warn(windows.summary.warnings)
    return made_from(windows.read(), inputs_of(recording, options))


@_explaining_unknown_options
def embed(
    recording: Source,
    *,
    model: PathLike = "zuna1.1",
    bad_channels: ChannelNames = (),
    bad_spans: str | Sequence[str | Sequence[float | str]] = (),
    exclude: ChannelNames = (),
    add_channels: ChannelNames = (),
    channels: ChannelNames | PathLike | mne.channels.DigMontage | None = None,
    montage: PathLike | mne.channels.DigMontage | None = None,
    mask: PathLike | ArrayLike | None = None,
    marks: Marks = None,
    sfreq: float | None = None,
    unit: Literal["V", "mV", "uV"] | None = None,
    channel_delays: str | Mapping[str, int] | None = None,
    detect: bool = False,
    detect_kinds: str | Sequence[DetectKind] = DEFAULT_DETECT_KINDS,
    reject: bool = False,
    max_rebuilt: float | None = None,
    stride: float = 5.0,
    tail: Literal["recipe", "pad", "drop"] = "recipe",
    notch: Literal["auto", "50", "60", "none", 50, 60] = "auto",
    pool: Literal["token", "channel", "window"] = "token",
    latents: Literal["float32", "int8"] = "float32",
    precision: Precision = "auto",
) -> pa.RecordBatchReader:
    """Run ZUNA's encoder over a recording, one row for each window of 5 s.

    Parameters
    ----------
    recording : path, mne.io.Raw or mne.Epochs
        Not modified. A path that ends in ``.safetensors`` is a batch of zuna-rs.
    model : str or path
        ``"zuna1.1"``, ``"zuna1"`` or a checkpoint's folder.
    bad_channels, bad_spans, mask, marks, detect, detect_kinds, reject, max_rebuilt
        Mark samples, as in `reconstruct`. The encoder does not see marked samples.
    exclude, add_channels, channels, montage, sfreq, unit, channel_delays
        Say how to read the recording, as in `reconstruct`.
    stride, tail, notch
        Say how the windows are made, as in `preprocess`.
    pool : {"token", "channel", "window"}
        Give one latent vector for each token, or their mean for each channel or each window.
    latents : {"float32", "int8"}
        How the latents are stored.
    precision : {"auto", "float32", "bfloat16", "int8"}
        The arithmetic of ZUNA's large matrix products.

    Returns
    -------
    latents : pyarrow.RecordBatchReader
        Batches are computed as they are read, so leave the recording alone until then.
    """
    options = _options_among(locals())
    windows = jobs.embed(make_request("embed", recording, precision, options), OnDemandExecutor())
    _warn(windows.summary.warnings)
    return made_from(windows.read(), inputs_of(recording, options))
