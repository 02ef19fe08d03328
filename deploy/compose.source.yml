# Recordings that the server reads where they lie, as the source `archive`:
#   NASION_ARCHIVE=/mnt/eeg docker compose -f docker-compose.yml -f deploy/compose.source.yml up
# The container's user, 1000, must be able to read them. Each `cpu` host needs the same files.
x-archive: &archive
  type: bind
  source: ${NASION_ARCHIVE:?name the folder of recordings}
  target: /archive
  read_only: true
  bind: {create_host_path: false}

services:
  head:
    environment:
      NASION_SOURCE: archive=/archive
    volumes: [*archive]
  cpu:
    volumes: [*archive]
