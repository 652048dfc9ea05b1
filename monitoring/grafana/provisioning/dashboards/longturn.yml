apiVersion: 1
providers:
  - name: longturn
    type: file
    options: { path: /etc/grafana/dashboards }
