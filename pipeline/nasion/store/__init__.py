"""Where uploads, segments and results lie, by key: in a folder or in a bucket."""

from nasion.store.base import FolderStore, Store, Stored, TemporaryStore
from nasion.store.bucket import BucketStore
from nasion.store.copies import holding_copies
