# Real switches in place of the simulated network. See docs/guides/compose.md.
#
#   HOPSCOPE_TOKEN=... docker compose -f docker-compose.yml -f docker-compose.switches.yml up -d
services:
  # Unlike a profile, this also removes a fabric that is already running.
  fabric:
    scale: 0

  reporter:
    env_file: !override [{ path: hopscope.env, required: false }]
    # IPv4 only: Docker would relay IPv6 through its proxy, which hides the sender's address.
    ports: ["${REPORT_ADDRESS:-0.0.0.0}:${REPORT_PORT:-54321}:54321/udp"]

  collector:
    env_file: !override [{ path: hopscope.env, required: false }]
    environment:
      HOPSCOPE_HTTP_TOKEN: ${HOPSCOPE_TOKEN:?a real network needs a token of your own}

  collector-2:
    env_file: !override [{ path: hopscope.env, required: false }]

  # Loopback does not keep real data private. InfluxDB answers any web page in a browser on the host, and Docker before
  # version 28 lets the host's neighbours in. So each service asks for a login, or has no port.
  influxdb:
    ports: !override []

  kafka:
    environment:
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:SASL_PLAINTEXT,CONTAINERS:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_SASL_ENABLED_MECHANISMS: PLAIN
      KAFKA_LISTENER_NAME_HOST_PLAIN_SASL_JAAS_CONFIG: >-
        org.apache.kafka.common.security.plain.PlainLoginModule required user_hopscope="${HOPSCOPE_TOKEN}";

  grafana:
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "false"
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:-${HOPSCOPE_TOKEN}}
