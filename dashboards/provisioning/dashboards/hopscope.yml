apiVersion: 1
providers:
  - name: hopscope
    folder: hopscope
    type: file
    options:
      path: /etc/grafana/hopscope
