global:
  scrape_interval: 5s
  scrape_timeout: 5s # a scrape waits 3 s at most for Redis
  evaluation_interval: 15s

rule_files:
  - alerts.yml

# List every process, and never a load balancer: each one counts its own requests.
scrape_configs:
  - job_name: flowtime-api
    static_configs:
      - targets: ["api:8000"]
  - job_name: flowtime-worker
    static_configs:
      - targets: ["worker:8001"]
