# `make .env` writes the two tokens. See docs/deployment.md. Needs Compose 2.24 or later.
name: nasion

x-node: &node
  image: nasion
  pull_policy: never  # `head` alone builds it
  # Ray picks many of its ports at random, and nodes on other hosts must reach them.
  network_mode: host
  init: true
  restart: unless-stopped
  shm_size: ${NASION_SHM_SIZE:-8gb}
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  env_file:
    - path: .env  # for AWS_* and any other NASION_* setting
      required: false

x-ray: &ray
  RAY_AUTH_MODE: token
  RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?run make .env first}
  RAY_USAGE_STATS_ENABLED: "0"
  RAY_USAGE_STATS_REPORT_URL: disabled
  RAY_ENABLE_RECORD_ACTOR_TASK_LOGGING: "1"  # a call's own log, which names its job
  NASION_CACHE_DIR: /cache

x-health: &health
  interval: 15s
  timeout: 10s
  retries: 4
  start_period: 15m

services:
  # The Ray head and the API. They share a container because a Ray driver needs a local raylet.
  head:
    <<: *node
    build:
      context: .
      dockerfile: deploy/Dockerfile
      args:
        TORCH_CUDA: ${TORCH_CUDA:-}
    pull_policy: build
    command:
      - sh
      - -c
      - >-
        ray start --head --port=6379 --dashboard-host=127.0.0.1 --num-gpus=0
        ${NASION_HEAD_CPUS:+--num-cpus=}${NASION_HEAD_CPUS:-}
        --resources='{"nasion_data": 1}'
        --object-store-memory=${NASION_OBJECT_STORE_BYTES:-6000000000}
        --min-worker-port=10002 --max-worker-port=12999
        && exec nasion serve
    environment:
      <<: *ray
      NASION_TOKEN: ${NASION_TOKEN:?run make .env first}
      NASION_HOST: ${NASION_HOST:-0.0.0.0}
      NASION_PORT: ${NASION_PORT:-8000}
      NASION_DATA_DIR: /data
      NASION_RAY_ADDRESS: auto
      NASION_DEFAULT_MODEL: ${NASION_DEFAULT_MODEL:-best}  # which fetches ZUNA1.1 at the start
      NASION_MODEL: ${NASION_MODEL:-}
      NASION_WAIT_FOR_GPU: "true"
      HF_HOME: /weights
      RAY_PROMETHEUS_HOST: http://127.0.0.1:9090
      RAY_GRAFANA_HOST: http://127.0.0.1:3000
      RAY_METRICS_GRAFANA_DASHBOARD_OUTPUT_DIR: /dashboards
    volumes:
      - data:/data
      - cache:/cache
      - weights:/weights
      - dashboards:/dashboards
    healthcheck:
      <<: *health
      test: [CMD, curl, -fsS, "http://127.0.0.1:${NASION_PORT:-8000}/health"]

  # A GPU worker. It sees neither recordings nor weights: both come through Ray.
  gpu:
    <<: *node
    command:
      - ray
      - start
      - --block
      - --address=${NASION_HEAD:-127.0.0.1}:6379
      - --num-cpus=0  # for the host's CPUs, run `cpu` beside it
      - --object-store-memory=${NASION_OBJECT_STORE_BYTES:-6000000000}
      - --min-worker-port=17000
      - --max-worker-port=19999
      - --dashboard-agent-listen-port=52366
    environment:
      <<: *ray
      TORCHINDUCTOR_CACHE_DIR: /kernels
    volumes:
      - kernels:/kernels
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]
    healthcheck:
      <<: *health
      test: [CMD, curl, -fsS, "http://127.0.0.1:52366/api/local_raylet_healthz"]

  # A CPU worker, for another host. It needs NASION_STORE, and keeps copies of its recordings.
  cpu:
    <<: *node
    profiles: [cpu]
    command:
      - ray
      - start
      - --block
      - --address=${NASION_HEAD:-127.0.0.1}:6379
      - --num-gpus=0
      - --object-store-memory=${NASION_OBJECT_STORE_BYTES:-6000000000}
      - --min-worker-port=13000
      - --max-worker-port=16999
      - --dashboard-agent-listen-port=52367
    environment: *ray
    volumes:
      - cpu-cache:/cache
    healthcheck:
      <<: *health
      test: [CMD, curl, -fsS, "http://127.0.0.1:52367/api/local_raylet_healthz"]

  prometheus:
    image: prom/prometheus:v3.5.0
    profiles: [monitoring]
    network_mode: host
    restart: unless-stopped
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --web.listen-address=127.0.0.1:9090
    secrets: [nasion_token, ray_token]
    volumes:
      - ./deploy/monitoring/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - prometheus:/prometheus
    healthcheck:
      <<: *health
      test: [CMD, wget, -qO-, "http://127.0.0.1:9090/-/healthy"]

  grafana:
    image: grafana/grafana:12.1.0
    profiles: [monitoring]
    network_mode: host
    restart: unless-stopped
    environment:
      GF_SERVER_HTTP_ADDR: 127.0.0.1
      # Ray's dashboard shows Grafana's panels in frames, with no login.
      GF_SECURITY_ALLOW_EMBEDDING: "true"
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      # Nothing leaves the user's machines.
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_PLUGINS_PUBLIC_KEY_RETRIEVAL_DISABLED: "true"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_SECURITY_DISABLE_GRAVATAR: "true"
    volumes:
      - ./deploy/monitoring/grafana-datasource.yml:/etc/grafana/provisioning/datasources/nasion.yml:ro
      - ./deploy/monitoring/grafana-dashboards.yml:/etc/grafana/provisioning/dashboards/nasion.yml:ro
      - ./deploy/monitoring/nasion-dashboard.json:/nasion-dashboards/nasion.json:ro
      - dashboards:/dashboards:ro
    depends_on: [head, prometheus]
    healthcheck:
      <<: *health
      test: [CMD, wget, -qO-, "http://127.0.0.1:3000/api/health"]

secrets:
  nasion_token:
    environment: NASION_TOKEN
  ray_token:
    environment: RAY_AUTH_TOKEN

volumes:
  data:
  cache:
  cpu-cache:
  weights:
  kernels:
  dashboards:
  prometheus:
