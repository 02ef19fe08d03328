"""Which model a name stands for, and which models a job may run."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from nasion.errors import ModelError, suggest
from nasion.executors import Executor
from nasion.options import Kind, Options, RepairOptions
from nasion.repair import INTERPOLATORS
from nasion.zuna.inference import Network
from nasion.zuna.refiner import Refiner

#: Not a model: it asks for the self-check to choose among all that are at hand.
BEST = "best"
NOT_FETCHED = "Its weights are not here: run it once by name to fetch them."


@dataclass(frozen=True)
class Model:
    """A way to repair: an interpolator by itself, or kriging with a refiner after it."""

    name: str
    refiner: Refiner | None = None

    @property
    def interpolator(self) -> str:
        return "kriging" if self.refiner else self.name

    @property
    def fills(self) -> tuple[str, ...]:
        """The values of the option `fill` that it takes. The first is its default."""
        return Refiner.fills if self.refiner else INTERPOLATORS[self.name].fills

    def fill(self, options: RepairOptions) -> str:
        """Return the fill that it writes: the one that was given, or its own default."""
        return Refiner.fill(options) if self.refiner else options.fill or self.fills[0]

    @property
    def network(self) -> Network | None:
        return self.refiner.network if self.refiner else None

    @property
    def sha256(self) -> str | None:
        return self.network.sha256 if self.network else None

    @property
    def precision(self) -> str:
        if self.network:
            return self.network.precision
        return "float32" if self.refiner else "float64"

    def loaded(self, executor: Executor, precision: str) -> "Model":
        """Make sure that its network, if any, can run, and resolve the precision."""
        if not (self.refiner and self.network):
            return self
        network = executor.load(replace(self.network, precision=precision))
        return replace(self, refiner=replace(self.refiner, network=network))


@dataclass(frozen=True)
class Catalog:
    """The models on offer: the interpolators, the published networks, and those in `folders`.

    A server's catalog is `closed`, so that a request cannot name a path. `faults` say, by
    name, why a network's weights could not be fetched.
    """

    folders: Mapping[str, str] = field(default_factory=dict)
    closed: bool = False
    faults: Mapping[str, str] = field(default_factory=dict)

    @property
    def sources(self) -> dict[str, str]:
        """For the name of each network on offer, where its weights come from."""
        return {name: name for name in Refiner.published} | dict(self.folders)

    def check(self, kind: Kind, options: Options) -> None:
        """Refuse, without touching any weights, a model that is not on offer for this job."""
        name = options.model
        known = [*INTERPOLATORS, BEST, *self.sources]
        could_be_own = not self.closed and ("/" in name or Path(name).is_dir())
        if name not in known and not could_be_own:
            choices = ", ".join(known) + ("" if self.closed else ", or a checkpoint's folder")
            raise ModelError(
                f"Unknown model {name!r}.{suggest(name, known)} Choose from {choices}."
            )
        denoises = getattr(options, "mode", None) == "denoise"
        if name in (*INTERPOLATORS, BEST) and (denoises or kind in ("preprocess", "embed")):
            needs = "mode=denoise" if denoises else kind
            raise ModelError(f"{needs} needs a ZUNA model, not {name}: use model=zuna1.1.")
        fill = getattr(options, "fill", None)
        if fill and name != BEST and fill not in INTERPOLATORS.get(name, Refiner).fills:
            takers = " or ".join(key for key, one in INTERPOLATORS.items() if fill in one.fills)
            which = name if name in INTERPOLATORS else "ZUNA"
            raise ModelError(f"{which} takes no fill={fill}: use {takers}.")
        if getattr(options, "calibration", None) and name not in ("kriging", BEST):
            raise ModelError(f"Only kriging can use a calibration, not {name}: use model=kriging.")

    def network_for(self, name: str) -> str | None:
        """Return the network to have ready for a model, if any. For `best` it is the newest."""
        if name == BEST:
            return Refiner.published[0]
        return name if name in self.sources else None

    def may_need_network(self, kind: Kind, name: str) -> bool:
        return kind != "preprocess" and name not in INTERPOLATORS

    def candidates(self, kind: Kind, options: Options) -> tuple[list[Model], dict[str, str]]:
        """Return the named model or, for `best`, all that are at hand and why others are not."""
        self.check(kind, options)
        if options.model != BEST:
            return [self.find(options.model, weights=kind != "preprocess")], {}
        models, skipped = [Model(name) for name in INTERPOLATORS], {}
        for name in self.sources:
            try:
                models.append(self.find(name, download=False))
            except ModelError as error:
                why = str(error) if name in self.folders else NOT_FETCHED
                skipped[name] = self.faults.get(name, why)
        fill = getattr(options, "fill", None)
        skipped |= {
            one.name: f"It takes no fill={fill}."
            for one in models
            if fill not in (None, *one.fills)
        }
        return [one for one in models if fill in (None, *one.fills)], skipped

    def refiner_at_hand(self, name: str) -> Refiner | None:
        """Return a model's refiner if it needs no download. If not, it is judged when it runs."""
        with suppress(ModelError):
            return None if name == BEST else self.find(name, weights=False, download=False).refiner
        return None

    def weights_at_hand(self, name: str) -> dict[str, str]:
        """Return the digest of each network that `name` may run, if it needs no download."""
        digests = {}
        for candidate in self.sources if name == BEST else [name]:
            with suppress(ModelError):
                digests[candidate] = self.find(candidate, download=False).sha256
        return {candidate: digest for candidate, digest in digests.items() if digest}

    def find(self, name: str, *, weights: bool = True, download: bool = True) -> Model:
        if name in INTERPOLATORS:
            return Model(name)
        return Model(name, Refiner.find(name, self.sources.get(name, name), weights, download))
