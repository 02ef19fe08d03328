global:
  scrape_interval: 15s

scrape_configs:
  - job_name: nasion
    authorization:
      type: Bearer
      credentials_file: /run/secrets/nasion_token
    static_configs:
      - targets: ["127.0.0.1:8000"]  # follow NASION_PORT here

  # Ray's dashboard lists the nodes, so one that joins is scraped with no change here.
  - job_name: ray
    authorization:
      type: Bearer
      credentials_file: /run/secrets/ray_token
    http_sd_configs:
      - url: http://127.0.0.1:8265/api/prometheus/sd
        refresh_interval: 15s
        authorization:
          type: Bearer
          credentials_file: /run/secrets/ray_token
