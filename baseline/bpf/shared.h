// What crosses between the kernel and user space. src/shared.rs has the twins, and a test holds them equal.
#pragma once

#include "listen.h"

#define MAX_HOPS 16
// Nodes remembered for one flow, those on its present path included.
#define MAX_REMEMBERED (2 * MAX_HOPS)
#define MAX_EPISODE_FLOWS 32
// As in INT, all ones is a value that was not reported.
#define UNKNOWN 0xffffffffu
#define UNKNOWN_TOTAL (~0ull)

enum dialect { DIALECT_AUTO, DIALECT_SDFABRIC, DIALECT_SPEC, DIALECT_ONOS, DIALECT_INTCOLLECTOR, DIALECT_GEANT };

struct format {
	__u32 dialect;
	// Zero while it is not known.
	__u32 ns_per_unit;
};

struct settings {
	__u64 hop_latency, flow_latency, queue_occupancy, queue_congestion, link_utilization;
	__u64 congestion_silence, refresh, expiry;
	__u32 congestion_high, congestion_low;
	struct format format;
	struct listen listen;
	__u32 has_sender_formats, is_interval, filters, passes_reports, is_replay;
};

enum refusal {
	ACCEPTED,
	TRUNCATED,
	UNKNOWN_VERSION,
	BAD_LENGTH,
	UNSUPPORTED_TYPE,
	NOT_IP,
	NO_TELEMETRY,
	BAD_STACK_LENGTH,
	UNKNOWN_LAYOUT,
	TOO_MANY_HOPS,
	TOO_LONG,
};

struct counters {
	// Reports, by enum refusal.
	__u64 outcomes[16];
	__u64 frames_passed, reports_without_path, latencies_out_of_range;
	__u64 flows_untracked, ports_untracked, updates_contended, events_lost;
	__u64 latencies_withheld, reports_unread;
};

// A queue pair implies the protocol and the destination port, and takes their places, so that no key grows.
enum flow_flag { IS_IPV6 = 1, HAS_QP = 2 };

// The addresses are in network order, and IPv4 uses the first word of each.
struct flow_key {
	__u32 src[4], dst[4];
	__u16 src_port, dst_port, vlan;
	__u8 protocol, flags;
} __attribute__((aligned(8)));

enum reason { QUIET, NEW, CHANGE, REFRESH, EXPIRED, START, END };
enum record_kind { FLOW_RECORD, LINK_RECORD, QUEUE_RECORD, CONGESTION_RECORD, DROP_RECORD, CLOCK_RECORD };

struct reading {
	__u32 reason, value, previous;
};

struct step {
	__u32 node, port;
};

// What was last exported for a flow. With the kernel's header and the key, it fits an allocation of 512 bytes,
// and what a quiet report of five hops reads fits three cache lines.
struct flow_state {
	__u64 last_seen, refreshed, latency;
	// `hole_at` is how many hops come before those that are missing, or zero.
	__u16 path_len, hole_at;
	__u32 remembered;
	__u16 ports[MAX_HOPS];
	// The present path, then nodes of earlier paths, so that a flap back does not make them new again.
	struct known_hop {
		__u32 node, latency;
	} hops[MAX_REMEMBERED];
	__u64 first_seen;
};

struct flow_entry {
	struct flow_state state;
	__u64 lock;
};

// Cut off after the longer of the two paths.
struct flow_record {
	__u8 kind, path_reason, latency_reason, hop_count, previous_hop_count;
	// The flow has just entered the table, and user space is to ask about its expiry.
	__u8 is_admitted;
	__u8 hole_at, previous_hole_at;
	__u64 time, latency, previous_latency;
	struct flow_key flow;
	struct hop_entry {
		struct step step, previous_step;
		struct reading latency;
	} hops[MAX_HOPS];
};

struct place {
	__u32 node;
	__u16 port;
	__u8 queue;
	// LINK_RECORD or QUEUE_RECORD, so never zero.
	__u8 kind;
} __attribute__((aligned(8)));

// A link has its utilisation; a queue its occupancy, then its congestion status.
struct port_record {
	__u8 kind, unused[7];
	__u64 time;
	struct place place;
	struct reading readings[2];
};

// Cut off after its flows.
struct congestion_record {
	__u8 kind, reason, flow_count, unused;
	__u32 peak;
	__u64 time, started, last_seen;
	struct place place;
	struct flow_key flows[MAX_EPISODE_FLOWS];
};

struct drop_record {
	// `codes` is a DropCodes of drop_reasons.rs.
	__u8 kind, code, codes, unused[5];
	__u64 time;
	struct place place;
	struct flow_key flow;
};

// A reading of the clock of a sender whose unit is not stated. `ticks` is zero if its report had none.
struct clock_record {
	__u8 kind, has_latencies, unused[6];
	__u64 time;
	__u32 sender[4], node, ticks;
};

// User space sets `ns_per_unit` once it has learned it.
struct sender_clock {
	__u32 ns_per_unit, has_clock;
	__u64 sampled;
};

// User space asks whether a flow, or else a congested queue, has fallen silent by `time`.
// The answer replaces `time`: when to ask again, or zero for never.
struct question {
	__u64 time;
	struct place place;
	struct flow_key flow;
};
