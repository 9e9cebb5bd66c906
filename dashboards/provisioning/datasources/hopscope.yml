apiVersion: 1
datasources:
  # The dashboards and the alert rules name this UID.
  - uid: hopscope-influxdb
    name: hopscope
    type: influxdb
    access: proxy
    url: $HOPSCOPE_INFLUX_URL
    # With no user, Grafana sends no login. Braces around a name would make it expand a $ in the value too.
    user: $HOPSCOPE_INFLUX_USERNAME
    secureJsonData:
      password: $HOPSCOPE_INFLUX_PASSWORD
    jsonData:
      version: InfluxQL
      dbName: $HOPSCOPE_INFLUX_DATABASE
      httpMode: POST
