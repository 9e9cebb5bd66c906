# hopscope on a simulated network, with InfluxDB, Kafka and Grafana. See docs/guides/compose.md.
#
#   Grafana   http://localhost:3000
#   Console   http://localhost:7470/#token=hopscope-local
#
# The data is simulated, so the token is public and the other services ask for nothing. The file for real switches closes them.
name: hopscope

x-service: &service
  restart: unless-stopped
  security_opt: ["no-new-privileges:true"]
  cap_drop: [ALL]
  logging:
    driver: json-file
    options: { max-size: 10m, max-file: "3" }

x-role: &role
  <<: *service
  # Built once, by the collector's service. Nobody else's image of this name may take its place.
  image: hopscope:local
  pull_policy: never
  read_only: true
  env_file:
    - &own-settings { path: hopscope.env, required: false }

# In a file, so that hopscope.env can change them.
x-simulation: &simulation [docker-compose.names.env, docker-compose.simulation.env, *own-settings]

x-role-environment: &role-environment
  HOPSCOPE_CONTROL_TOKEN: ${HOPSCOPE_TOKEN:-hopscope-local}
  HOPSCOPE_CONTROL_COLLECTOR: collector:7471
  # For the health check, which must not go to a proxy that Docker was told of.
  HOPSCOPE_HTTP_LISTEN: 127.0.0.1:7470
  NO_PROXY: 127.0.0.1

x-health: &health
  interval: 5s
  timeout: 5s
  retries: 5
  start_period: 2m

x-role-health: &role-health
  <<: *health
  test: [CMD, hopscope, status, --url, "http://127.0.0.1:7470"]

services:
  fabric:
    <<: *role
    command: [fabric, --send, "reporter:54321"]
    env_file: *simulation
    depends_on:
      reporter: { condition: service_healthy }

  reporter:
    <<: *role
    command: [reporter, --translator, "translator:40040"]
    env_file: *simulation
    environment: *role-environment
    healthcheck: *role-health
    networks:
      default: { ipv4_address: "${HOPSCOPE_NETWORK:-172.29.74}.2" }
    depends_on:
      translator: { condition: service_healthy }

  translator:
    <<: *role
    command: [translator, --listen, "0.0.0.0:40040"]
    environment:
      <<: *role-environment
      HOPSCOPE_TRANSLATOR_ALLOWED_SENDERS: ${HOPSCOPE_NETWORK:-172.29.74}.2
      HOPSCOPE_TRANSLATOR_ROCE_ADDRESS: ${HOPSCOPE_NETWORK:-172.29.74}.3
    healthcheck: *role-health
    networks:
      default: { ipv4_address: "${HOPSCOPE_NETWORK:-172.29.74}.3" }
    depends_on:
      collector: { condition: service_healthy }

  # It creates the database and the topics, with their retention.
  collector:
    <<: *role
    build:
      context: .
      args: [RUST_IMAGE, RUNTIME_IMAGE]
    command: &collector-command
      [collector, --control, "0.0.0.0:7471", --influx, "http://influxdb:8086", --kafka, "kafka:19092"]
    env_file: *simulation
    environment: &collector-environment
      <<: *role-environment
      HOPSCOPE_HTTP_LISTEN: 0.0.0.0:7470
      HOPSCOPE_HTTP_TOKEN: ${HOPSCOPE_TOKEN:-hopscope-local}
      HOPSCOPE_COLLECTOR_ROCE_ADDRESS: ${HOPSCOPE_NETWORK:-172.29.74}.4
      HOPSCOPE_INFLUX_RETENTION: ${RETENTION:-3d}
      HOPSCOPE_KAFKA_RETENTION: ${RETENTION:-3d}
      HOPSCOPE_WATCH_INFLUX: ${WATCH_INFLUX:-true}
    healthcheck: *role-health
    networks:
      default: { ipv4_address: "${HOPSCOPE_NETWORK:-172.29.74}.4" }
    ports: ["127.0.0.1:${CONSOLE_PORT:-7470}:7470"]
    volumes: ["journal:/var/lib/hopscope"]
    depends_on:
      influxdb: { condition: service_healthy }
      kafka: { condition: service_healthy }

  # docker-compose.two-collectors.yml starts it. It is declared here so that the file for real switches can change it
  # with or without that one.
  collector-2:
    <<: *role
    scale: 0
    command: *collector-command
    # Not the simulation's watches, since the reporter follows the first's.
    env_file: [docker-compose.names.env, *own-settings]
    environment: *collector-environment
    healthcheck: *role-health

  # With --profile baseline. It sits on the reporter's interface, and lets each report go on after reading it.
  baseline:
    <<: *role
    profiles: [baseline]
    command: [baseline, --interface, eth0, --influx, "http://influxdb:8086", --data-dir, /var/lib/baseline]
    network_mode: service:reporter
    # Docker gives capabilities only to root. BPF and PERFMON would do for SYS_ADMIN, but Debian 12's Docker lacks them.
    user: "0:0"
    cap_add: [NET_ADMIN, SYS_ADMIN]
    environment:
      HOPSCOPE_BASELINE_PASS_REPORTS: "true"
      HOPSCOPE_HTTP_LISTEN: 127.0.0.1:7472
      HOPSCOPE_URL: http://127.0.0.1:7472
      NO_PROXY: 127.0.0.1
    healthcheck:
      <<: *health
      test: [CMD, hopscope, status]
    volumes: ["baseline:/var/lib/baseline"]
    depends_on:
      reporter: { condition: service_healthy, restart: true }

  influxdb:
    <<: *service
    image: ${INFLUXDB_IMAGE:-influxdb:1.12.4}
    environment:
      INFLUXDB_REPORTING_DISABLED: "true"
      INFLUXDB_MONITOR_STORE_ENABLED: "false"
      INFLUXDB_HTTP_LOG_ENABLED: "false"
      INFLUXDB_DATA_QUERY_LOG_ENABLED: "false"
    healthcheck:
      <<: *health
      test: [CMD, curl, --fail, --silent, --noproxy, "*", "http://127.0.0.1:8086/ping"]
    ports: ["127.0.0.1:${INFLUXDB_PORT:-8086}:8086"]
    volumes: ["influxdb:/var/lib/influxdb"]

  kafka:
    <<: *service
    image: ${KAFKA_IMAGE:-apache/kafka:4.4.0}
    environment:
      CLUSTER_ID: aG9wc2NvcGUtY29tcG9zZQ
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:19093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: CONTAINERS
      # A broker tells its clients where to find it, and the host and the containers need different answers.
      KAFKA_LISTENERS: HOST://:9092,CONTAINERS://:19092,CONTROLLER://127.0.0.1:19093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:${KAFKA_PORT:-9092},CONTAINERS://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,CONTAINERS:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_HEAP_OPTS: -Xms256m -Xmx512m
      # Or a consumer that comes first would create a topic without hopscope's partitions and retention.
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      # Retention removes only closed segments.
      KAFKA_LOG_ROLL_HOURS: "1"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: "0"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
      KAFKA_SHARE_COORDINATOR_STATE_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_SHARE_COORDINATOR_STATE_TOPIC_MIN_ISR: "1"
    healthcheck:
      <<: *health
      # Kafka's own tools would start a JVM for every check.
      test: [CMD, bash, -c, "exec 3<>/dev/tcp/127.0.0.1/19092"]
    ports: ["127.0.0.1:${KAFKA_PORT:-9092}:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]

  grafana:
    <<: *service
    image: ${GRAFANA_IMAGE:-grafana/grafana:12.4.10}
    # For InfluxDB's login, if it has been given one.
    env_file: [*own-settings]
    environment:
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/hopscope/overview.json
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:-admin}
      GF_SERVER_ROOT_URL: http://localhost:${GRAFANA_PORT:-3000}/
      # Or a web page could reach Grafana by pointing its own name at loopback.
      GF_SERVER_ENFORCE_DOMAIN: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      HOPSCOPE_INFLUX_URL: http://influxdb:8086
      HOPSCOPE_INFLUX_DATABASE: hopscope
    healthcheck:
      <<: *health
      test: [CMD, wget, -q, -Y, "off", -O, /dev/null, "http://127.0.0.1:3000/api/health"]
    ports: ["127.0.0.1:${GRAFANA_PORT:-3000}:3000"]
    volumes:
      - grafana:/var/lib/grafana
      - ./dashboards/json:/etc/grafana/hopscope:ro,z
      - ./dashboards/provisioning/alerting:/etc/grafana/provisioning/alerting:ro,z
      - ./dashboards/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro,z
      - ./dashboards/provisioning/datasources:/etc/grafana/provisioning/datasources:ro,z
    # The database must exist before the first query.
    depends_on:
      collector: { condition: service_healthy }

networks:
  # RoCEv2's checksum covers both IP addresses, so the roles have fixed ones, below the range that Docker hands out.
  default:
    ipam:
      config:
        - subnet: ${HOPSCOPE_NETWORK:-172.29.74}.0/24
          gateway: ${HOPSCOPE_NETWORK:-172.29.74}.1
          ip_range: ${HOPSCOPE_NETWORK:-172.29.74}.128/25

volumes:
  journal:
  baseline:
  influxdb:
  kafka:
  grafana:
