"""The Arrow formats, `EpochDataset`, and zuna-rs's files."""
