"""Which model a name stands for."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from nasion.errors import ModelError, suggest
from nasion.models.base import Model
from nasion.models.zuna.model import ZunaModel
from nasion.options import Kind, Options
from nasion.repair import INTERPOLATORS
from nasion.zuna.checkpoint import PUBLISHED, locate
from nasion.zuna.recipes import RECIPES

# The models that need no weights.
BUILT_IN = {name: Model(name) for name in INTERPOLATORS}
BASELINES = [BUILT_IN["kriging"], BUILT_IN["spline"]]  # which every self-check scores too
BEST = "best"


class Candidates(NamedTuple):
    """The models that a job may run: one or, for `best`, all that are at hand."""

    models: list[Model]
    skipped: dict[str, str]  # why `best` cannot try the others


@dataclass(frozen=True)
class Catalog:
    """The checkpoints on offer, by name. A server's is closed: a request cannot name a path."""

    checkpoints: Mapping[str, str] = field(default_factory=dict)
    closed: bool = False

    @property
    def sources(self) -> dict[str, str]:
        return {name: name for name in PUBLISHED} | dict(self.checkpoints)

    def check(self, kind: Kind, options: Options) -> None:
        """Refuse, without touching any weights, a model that is not on offer for this job."""
        name = options.model
        known = [*BUILT_IN, BEST, *self.sources]
        could_be_own = not self.closed and ("/" in name or Path(name).is_dir())
        if name not in known and not could_be_own:
            choices = ", ".join(known) + ("" if self.closed else ", or a checkpoint's folder")
            raise ModelError(
                f"Unknown model {name!r}.{suggest(name, known)} Choose from {choices}."
            )
        denoises = getattr(options, "mode", None) == "denoise"
        if name in (*BUILT_IN, BEST) and (denoises or kind != "reconstruct"):
            needs = "mode=denoise" if denoises else kind
            raise ModelError(f"{needs} needs a ZUNA model, not {name}: use model=zuna1.1.")
        fill = getattr(options, "fill", "mean")
        if name != BEST and fill not in Model(name).fills:
            takers = " or ".join(key for key, model in BUILT_IN.items() if fill in model.fills)
            which = name if name in BUILT_IN else "ZUNA"
            raise ModelError(
                f"{which} takes no fill but the default, mean. For fill={fill}, use {takers}."
            )
        if getattr(options, "calibration", None) and name not in ("kriging", BEST):
            raise ModelError(f"Only kriging can use a calibration, not {name}: use model=kriging.")

    def may_need_network(self, kind: Kind, name: str) -> bool:
        return kind != "preprocess" and name not in BUILT_IN

    def candidates(self, kind: Kind, options: Options) -> Candidates:
        self.check(kind, options)
        if options.model != BEST:
            return Candidates([self.find(options.model, weights=kind != "preprocess")], {})
        models, skipped = list(BUILT_IN.values()), {}
        for name in self.sources:
            try:
                models.append(self.find(name, download=False))
            except ModelError:
                skipped[name] = "Its weights are not here: run it once by name to fetch them."
        fill = getattr(options, "fill", "mean")
        skipped |= {
            one.name: f"It takes no fill={fill}." for one in models if fill not in one.fills
        }
        return Candidates([one for one in models if fill in one.fills], skipped)

    def at_hand(self, name: str) -> Model | None:
        """Return the model if its needs can be known now. If not, it is judged when it runs."""
        with suppress(ModelError):
            return None if name == BEST else self.find(name, weights=False, download=False)
        return None

    def weights_at_hand(self, name: str) -> dict[str, str]:
        """Return the digest of each checkpoint that `name` may run, if it needs no download."""
        digests = {}
        for candidate in self.sources if name == BEST else [name]:
            with suppress(ModelError):
                digests[candidate] = self.find(candidate, download=False).sha256
        return {candidate: digest for candidate, digest in digests.items() if digest}

    def find(self, name: str, *, weights: bool = True, download: bool = True) -> Model:
        if name in BUILT_IN:
            return BUILT_IN[name]
        source = self.sources.get(name, name)
        if source in RECIPES and not weights:
            return ZunaModel(name, None, "float32", version=source)
        found = locate(source, download)
        return ZunaModel(name, found if weights else None, "float32", version=found.version)
