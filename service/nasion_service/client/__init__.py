"""A client of the service."""

from nasion_service.client.client import Client, JobFailedError, ServiceError
