// `make reference` writes this file from common/model/src/filter.rs.

export const FILTERS = {
  src_ip: { label: "Source", kind: "prefix" },
  src_port: { label: "Source port", kind: "number" },
  dst_ip: { label: "Destination", kind: "prefix" },
  dst_port: { label: "Dest. port", kind: "number" },
  protocol: { label: "Protocol", kind: "protocol" },
  qp: { label: "Queue pair", kind: "number" },
  vlan: { label: "VLAN", kind: "number" },
  vni: { label: "VNI", kind: "number" },
  node: { label: "Node", kind: "number" },
  egress_port: { label: "Egress port", kind: "number" },
  queue_id: { label: "Queue", kind: "number" },
  type: { label: "Type", kind: "names" },
  reason: { label: "Reason", kind: "names" },
  kind: { label: "Kind", kind: "names" },
  severity: { label: "Severity", kind: "names" },
  event: { label: "Event", kind: "eventid" },
  since: { label: "Since", kind: "time" },
  until: { label: "Until", kind: "time" },
  at: { label: "At", kind: "time" },
  tz: { label: "Time zone", kind: "zone" },
};

export const LISTINGS = {
  flows: ["src_ip", "src_port", "dst_ip", "dst_port", "protocol", "qp", "node", "type", "reason", "since", "at", "tz"],
  events: ["src_ip", "src_port", "dst_ip", "dst_port", "protocol", "qp", "node", "egress_port", "queue_id", "type", "reason", "since", "until", "tz"],
  why: ["src_ip", "src_port", "dst_ip", "dst_port", "protocol", "qp", "node", "egress_port", "queue_id", "event", "since", "until", "tz"],
};
