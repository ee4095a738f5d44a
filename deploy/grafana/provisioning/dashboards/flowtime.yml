apiVersion: 1
providers:
  - name: flowtime
    type: file
    options:
      path: /etc/grafana/dashboards
