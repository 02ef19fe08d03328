"""Which model a name stands for."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from nasion.errors import ModelError, suggest
from nasion.options import Kind, Options, RepairOptions
from nasion.zuna.checkpoint import PUBLISHED, Checkpoint, locate
from nasion.zuna.recipes import RECIPES, Recipe

SPATIAL = ("kriging", "spline")


@dataclass(frozen=True)
class Model:
    name: str
    recipe: Recipe | None = None  # the spatial models have none
    checkpoint: Checkpoint | None = None
    precision: str = "float64"

    @property
    def sha256(self) -> str | None:
        return self.checkpoint.sha256 if self.checkpoint else None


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
        known = [*SPATIAL, "best", *self.sources]
        could_be_own = not self.closed and ("/" in name or Path(name).is_dir())
        if name not in known and not could_be_own:
            choices = ", ".join(known) + ("" if self.closed else ", or a checkpoint's folder")
            raise ModelError(
                f"Unknown model {name!r}.{suggest(name, known)} Choose from {choices}."
            )
        denoises = isinstance(options, RepairOptions) and options.mode == "denoise"
        if name in (*SPATIAL, "best") and (denoises or kind != "reconstruct"):
            needs = "mode=denoise" if denoises else kind
            raise ModelError(f"{needs} needs a ZUNA model, not {name}: use model=zuna1.1.")

    def candidates(self, kind: Kind, options: Options) -> tuple[list[Model], dict[str, str]]:
        """Return the models that a job may run and, for `best`, why the others cannot."""
        self.check(kind, options)
        name = options.model
        if name in SPATIAL:
            return [Model(name)], {}
        if name != "best":
            return [self.find(name, weights=kind != "preprocess")], {}
        models, skipped = [Model(name) for name in SPATIAL], {}
        for name in self.sources:
            try:
                models.append(self.find(name, download=False))
            except ModelError:
                skipped[name] = "Its weights are not here: run it once by name to fetch them."
        return models, skipped

    def find(self, name: str, *, weights: bool = True, download: bool = True) -> Model:
        source = self.sources.get(name, name)
        if source in RECIPES and not weights:
            return Model(name, RECIPES[source], precision="float32")
        checkpoint = locate(source, download)
        return Model(name, RECIPES[checkpoint.version], checkpoint if weights else None, "float32")
