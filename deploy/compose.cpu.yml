# For a host with no GPU: docker compose -f docker-compose.yml -f deploy/compose.cpu.yml up
services:
  head:
    environment:
      NASION_DEFAULT_MODEL: ${NASION_DEFAULT_MODEL:-kriging}
      NASION_WAIT_FOR_GPU: "false"
  gpu:
    profiles: [gpu]
