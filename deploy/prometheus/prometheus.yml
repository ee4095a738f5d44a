global:
  scrape_interval: 5s
  scrape_timeout: 5s # a scrape waits 3 s at most for Redis
  evaluation_interval: 15s

rule_files:
  - alerts.yml

# List every process, and never a load balancer: each one counts its own requests.
# The compose file writes FLOWTIME_TOKEN to the credentials file, which is empty if there is none.
scrape_configs:
  - job_name: flowtime-api
    authorization:
      credentials_file: /tmp/flowtime-token
    static_configs:
      - targets: ["api:8000"]
  - job_name: flowtime-worker
    authorization:
      credentials_file: /tmp/flowtime-token
    static_configs:
      - targets: ["worker:8001"]
