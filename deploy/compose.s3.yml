# An S3 server on the head's host, for those who have none. On every host:
#   docker compose -f docker-compose.yml -f deploy/compose.s3.yml up -d SERVICE
x-keys: &keys
  AWS_ACCESS_KEY_ID: nasion
  AWS_SECRET_ACCESS_KEY: ${NASION_S3_SECRET:?add NASION_S3_SECRET, a long random text, to .env}

services:
  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    # Only the S3 port asks for keys, so the others stay on the container's own loopback.
    entrypoint: [weed]
    command:
      - server
      - -dir=/data
      - -ip=127.0.0.1
      - -ip.bind=127.0.0.1
      - -master.volumeSizeLimitMB=1024
      - -volume.max=0
      - -volume.preStopSeconds=0
      - -s3
      - -s3.ip.bind=0.0.0.0
      - -s3.port.iceberg=0
    environment: *keys
    ports: ["8333:8333"]
    volumes:
      - s3:/data
    healthcheck:  # which also makes the bucket, once
      interval: 5s
      timeout: 20s
      start_period: 2m
      test:
        - CMD
        - sh
        - -c
        - >-
          wget -qO- http://127.0.0.1:8333/healthz && { test -e /data/bucket-made
          || { echo 's3.bucket.create -name nasion' | weed shell -master=127.0.0.1:9333
          | grep -q -e created -e exists && touch /data/bucket-made; }; }

  head:
    depends_on:
      s3: {condition: service_healthy}
    environment:
      <<: *keys
      AWS_ENDPOINT_URL: http://127.0.0.1:8333
      NASION_STORE: s3://nasion/data

  cpu:
    environment:
      <<: *keys
      AWS_ENDPOINT_URL: http://${NASION_HEAD:-127.0.0.1}:8333

volumes:
  s3:
