"""A client of the service. It speaks HTTP alone: MNE loads only inside the calls that need it."""

from nasion_service.client.client import Client, JobFailedError, JobState, ServiceError, read_fif
