"""The server's settings. Each is a flag of `nasion serve` and a NASION_* variable."""

import ipaddress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from nasion.limits import Limits
from nasion.options import Precision

if TYPE_CHECKING:
    from nasion.jobs import Catalog


def _named_folders(value: Any) -> Any:
    if isinstance(value, dict):
        return value
    items = value.split(",") if isinstance(value, str) else value
    pairs = [item.strip().partition("=") for item in items if item.strip()]
    if not all(name and folder for name, _, folder in pairs):
        raise ValueError("write each as NAME=FOLDER")
    return {name: folder for name, _, folder in pairs}


def _absolute(root: str) -> str:
    """The actors of a cluster that was joined have another working folder, and another home."""
    return root if root.startswith("s3:") else str(Path(root).expanduser().absolute())


SourceName = Annotated[str, Field(pattern=r"^\w[\w.-]*$")]
Roots = dict[SourceName, Annotated[str, AfterValidator(_absolute)]]


class Settings(BaseSettings, Limits):
    model_config = SettingsConfigDict(env_prefix="NASION_", env_ignore_empty=True, frozen=True)

    host: str = Field("127.0.0.1", description="Beyond loopback, NASION_TOKEN must be set.")
    port: int = Field(8000, ge=0, le=65535, description="0 takes any free port.")
    data_dir: Path = Field(Path("nasion-data"), description="Uploads, jobs and results.")
    store: str | None = Field(
        None, description="s3://bucket/prefix, for uploads and results. Default: the data folder."
    )
    move_store: bool = Field(False, description="First move what is stored to --store.")
    token: SecretStr | None = Field(None, description="The bearer token.")
    ray_address: str | None = Field(None, description="A cluster to join. Default: start one here.")
    dashboard: bool = Field(True, description="Give the embedded Ray its dashboard.")
    dashboard_url: str | None = Field(None, description="Where browsers reach Ray's dashboard.")
    model: Annotated[dict[str, str], NoDecode, BeforeValidator(_named_folders)] = Field(
        {}, description="A ZUNA checkpoint to offer, as NAME=FOLDER. May be repeated."
    )
    source: Annotated[Roots, NoDecode, BeforeValidator(_named_folders)] = Field(
        {},
        description="Recordings to read where they lie, as NAME=FOLDER or NAME=s3://bucket/prefix. "
        "May be repeated.",
    )
    default_model: str = Field("kriging", description="For jobs that name no model.")
    precision: Precision = Field("auto", description="Arithmetic of ZUNA's large products.")
    cpu_actors: int | None = Field(
        None, ge=1, description="In all. Default: one per CPU, up to 16 a node."
    )
    wait_for_gpu: bool = Field(False, description="With no GPU up, wait rather than use the CPU.")
    running_jobs: int = Field(4, ge=1, description="Jobs of like size that run at once.")
    retention_days: float | None = Field(
        None, gt=0, description="Delete jobs this long after they end. Default: keep them."
    )
    max_upload_mb: int = Field(50_000, ge=1, description="Per upload, also once decompressed.")
    max_queue: int = Field(10_000, ge=1, description="Jobs that are queued or running.")
    min_free_mb: int = Field(200, ge=0, description="Disk space that uploads must leave free.")

    @property
    def limits(self) -> dict[str, Any]:
        """The library's limits. Unless it is given, that on unpacking is the one on uploads."""
        given = self.model_dump(include=set(Limits.model_fields), exclude_unset=True)
        return {"max_unpacked_mb": self.max_upload_mb} | given

    @property
    def catalog(self) -> "Catalog":
        """Imported late, since it loads SciPy, which `nasion --help` does not need."""
        from nasion.jobs import Catalog

        return Catalog(self.model, closed=True)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
