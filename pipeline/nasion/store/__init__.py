"""Where uploads, segments and results lie, by key: in a folder or in a bucket."""

from nasion.store.base import Store, Stored
from nasion.store.bucket import BucketStore
from nasion.store.copies import holding_copies
from nasion.store.folder import FolderStore, TemporaryStore
