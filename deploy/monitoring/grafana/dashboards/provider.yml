apiVersion: 1
providers:
  - name: fedlark
    type: file
    options:
      path: /etc/grafana/provisioning/dashboards
