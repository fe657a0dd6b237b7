apiVersion: 1
providers:
  - name: svmserve
    type: file
    options: {path: /etc/grafana/dashboards}
