# `docker compose up` is the whole demo: the page is on http://127.0.0.1:8000, Grafana on port 3000
# and Prometheus on port 9090. docs/operations.md says what to change for real use.
name: flowtime

x-flowtime: &flowtime
  build: .
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

# With no token the API and the worker answer anyone who reaches them, which only this machine can.
# Set FLOWTIME_TOKEN before you publish a port beyond 127.0.0.1.
x-access: &access
  FLOWTIME_HOST: 0.0.0.0
  FLOWTIME_TOKEN: ${FLOWTIME_TOKEN:-}
  FLOWTIME_NO_TOKEN: "true"

# The demo's generated traffic. `FLOWTIME_DEMO=0 docker compose up` leaves it out.
x-traffic: &traffic
  <<: *flowtime
  environment:
    FLOWTIME_TOKEN: ${FLOWTIME_TOKEN:-}
  deploy:
    replicas: ${FLOWTIME_DEMO:-1}
  healthcheck: { disable: true } # it listens on no port, and ends if it cannot go on
  depends_on:
    api: { condition: service_healthy }

services:
  redis:
    image: redis:7.4.6-alpine
    command:
      [redis-server, --appendonly, "yes", --appendfsync, always, --maxmemory-policy, noeviction]
    restart: unless-stopped
    volumes:
      - redis:/data
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
      interval: 2s
      start_period: 60s

  api:
    <<: *flowtime
    command: [serve, --no-worker]
    environment:
      <<: *access
      FLOWTIME_PORT: "8000"
      FLOWTIME_REDIS_URL: redis://redis:6379
    ports:
      - 127.0.0.1:8000:8000
    stop_grace_period: 30s # the requests in hand get 20 s
    depends_on:
      redis: { condition: service_healthy }

  worker:
    <<: *flowtime
    command: [worker]
    environment:
      <<: *access
      FLOWTIME_METRICS_PORT: "8001"
      FLOWTIME_REDIS_URL: redis://redis:6379
    healthcheck:
      test:
        [CMD, python, -c, "import socket; socket.create_connection(('127.0.0.1', 8001)).close()"]
    depends_on:
      redis: { condition: service_healthy }

  simulator:
    <<: *traffic
    command: [traffic, --url, "http://api:8000", --gpus, --speedup, "120"]

  cluster:
    <<: *traffic
    command: [traffic, --url, "http://api:8000", --pool, cluster, --cluster]

  prometheus:
    image: prom/prometheus:v3.5.0
    # Prometheus reads a token only from a file.
    entrypoint: [sh, -ec]
    command:
      - >-
        umask 077; printenv FLOWTIME_TOKEN > /tmp/flowtime-token;
        exec prometheus --config.file=/etc/prometheus/prometheus.yml --storage.tsdb.path=/prometheus
    environment:
      FLOWTIME_TOKEN: ${FLOWTIME_TOKEN:-}
    restart: unless-stopped
    ports:
      - 127.0.0.1:9090:9090
    volumes:
      - ./deploy/prometheus:/etc/prometheus:ro
      - prometheus:/prometheus

  grafana:
    image: grafana/grafana:12.1.1
    restart: unless-stopped
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/flowtime.json
    ports:
      - 127.0.0.1:3000:3000
    volumes:
      - ./deploy/grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./deploy/grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
    depends_on: [prometheus]

volumes:
  redis:
  prometheus:
