"""Writes the dashboards and alert rules that Grafana is provisioned with. See docs/guides/grafana.md."""
