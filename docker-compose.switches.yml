# Real switches in place of the simulated network. See docs/compose.md.
#
#   HOPSCOPE_TOKEN=... docker compose -f docker-compose.yml -f docker-compose.switches.yml up -d
services:
  # Unlike a profile, this also removes a fabric that is already running.
  fabric:
    scale: 0

  reporter:
    # IPv4 only: Docker would relay IPv6 through its proxy, which hides the sender's address.
    ports: ["${REPORT_ADDRESS:-0.0.0.0}:${REPORT_PORT:-54321}:54321/udp"]

  collector:
    environment:
      HOPSCOPE_HTTP_TOKEN: ${HOPSCOPE_TOKEN:?a real network needs a token of your own}
