apiVersion: 1
datasources:
  # The dashboards and the alert rules name this UID.
  - uid: hopscope-influxdb
    name: hopscope
    type: influxdb
    access: proxy
    url: $HOPSCOPE_INFLUX_URL
    jsonData:
      version: InfluxQL
      dbName: $HOPSCOPE_INFLUX_DATABASE
      httpMode: POST
