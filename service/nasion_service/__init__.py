"""nasion's service, command line and client."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nasion_service.client import Client, JobFailedError, ServiceError

__all__ = ["Client", "JobFailedError", "ServiceError"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `nasion --help` is quick.
    if name in __all__:
        from nasion_service import client

        return getattr(client, name)
    raise AttributeError(f"module 'nasion_service' has no attribute {name!r}")
