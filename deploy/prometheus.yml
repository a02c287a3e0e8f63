# Scrapes every node of a Ray cluster that has token authentication on. On the head:
#
#   ln -s ~/.ray/auth_token deploy/auth_token
#   prometheus --config.file=deploy/prometheus.yml --web.listen-address=127.0.0.1:9090
global:
  scrape_interval: 10s

scrape_configs:
  - job_name: ray
    authorization:
      credentials_file: auth_token  # beside this file
    file_sd_configs:
      - files: [/tmp/ray/prom_metrics_service_discovery.json]  # under $RAY_TMPDIR/ray, if that is set
        refresh_interval: 10s
