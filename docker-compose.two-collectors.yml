# A second collector with its own translator. The reporter spreads its records over both. See docs/guides/compose.md.
#
#   docker compose -f docker-compose.yml -f docker-compose.two-collectors.yml up -d
#
# A file and not a profile, because the reporter's settings must change too.
services:
  reporter:
    environment:
      HOPSCOPE_COLLECTORS: &collectors >-
        [{name="hopscope", translator="translator:40040", control="collector:7471", url="http://collector:7470"},
        {name="second", translator="translator-2:40040", control="collector-2:7471", url="http://collector-2:7470"}]
      # Queries that are run in this container ask both.
      HOPSCOPE_HTTP_TOKEN: ${HOPSCOPE_TOKEN:-hopscope-local}
      NO_PROXY: 127.0.0.1,collector,collector-2
    depends_on:
      translator-2: { condition: service_healthy }

  # Each console shows both.
  collector:
    environment:
      HOPSCOPE_COLLECTORS: *collectors

  translator-2:
    extends: { file: docker-compose.yml, service: translator }
    environment:
      HOPSCOPE_CONTROL_COLLECTOR: collector-2:7471
      HOPSCOPE_TRANSLATOR_ROCE_ADDRESS: ${HOPSCOPE_NETWORK:-172.29.74}.5
    networks:
      default: { ipv4_address: "${HOPSCOPE_NETWORK:-172.29.74}.5" }
    depends_on:
      collector-2: { condition: service_healthy }

  collector-2:
    scale: 1
    environment:
      HOPSCOPE_COLLECTORS: *collectors
      HOPSCOPE_COLLECTOR_NAME: second
      HOPSCOPE_COLLECTOR_ROCE_ADDRESS: ${HOPSCOPE_NETWORK:-172.29.74}.6
    networks:
      default: { ipv4_address: "${HOPSCOPE_NETWORK:-172.29.74}.6" }
    ports: ["127.0.0.1:${SECOND_CONSOLE_PORT:-7480}:7470"]
    volumes: ["journal-2:/var/lib/hopscope"]
    # The first builds the image, and creates the database and the topics.
    depends_on:
      collector: { condition: service_healthy }

volumes:
  journal-2:
