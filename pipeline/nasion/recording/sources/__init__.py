"""From a path, an upload or an archive to the recording in it."""
