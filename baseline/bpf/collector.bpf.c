// The baseline collector: parses reports, keeps the tables and detects events in the kernel, and sends only
// events up. It follows the rules of docs/reference/events.md, as the DTA pipeline does.

#include "flows.h"
#include "ports.h"
#include "trains.h"

#define MAX_REPORTS_IN_DATAGRAM 512
#define MAX_QUESTIONS 56
#define SDFABRIC_TRAFFIC_MANAGER 71
#define SDFABRIC_EGRESS_MISS 130

struct sender_prefix {
	__u32 len, address[4];
};

// User space sets the size.
struct {
	__uint(type, BPF_MAP_TYPE_LPM_TRIE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, 1);
	__type(key, struct sender_prefix);
	__type(value, struct format);
} sender_formats SEC(".maps");

__noinline int send_drop(struct workspace *w)
{
	if (!w)
		return 0;
	__u32 queue = (w->local.queue != UNKNOWN ? w->local.queue : w->drop_word) >> 24;
	struct drop_record record = {
		.kind = DROP_RECORD,
		.code = w->drop_word >> 16,
		.place = unpacked(place_of(&w->local, queue, QUEUE_RECORD)),
		.flow = w->flow,
	};
	// A packet that was dropped before it had a port has 511, or in SD-Fabric port 0 and queue 0. In a Report 0.5, those
	// zeros and a code of its own give SD-Fabric away.
	__u8 code = record.code;
	bool is_at_ingress = code != SDFABRIC_TRAFFIC_MANAGER && code != SDFABRIC_EGRESS_MISS;
	bool has_zeros = is_at_ingress && !record.place.port && !queue;
	bool is_its_code = code == 29 || (code >= 128 && code <= 140) || code == 150 || code == 160 || code == 170 || code == 171;
	record.codes = w->format.dialect == DIALECT_SDFABRIC || (w->bytes[0] == 1 && has_zeros && is_its_code);
	if ((record.codes && has_zeros) || (is_at_ingress && record.place.port == 511)) {
		record.place.port = 0xffff;
		record.place.queue = 0xff;
	}
	read_exact_time(w);
	record.time = w->now;
	return send_up(w, &record, sizeof(record), 1);
}

static __always_inline void scale_latency(struct workspace *w, struct hop *hop)
{
	__u64 ns = (__u64)hop->latency * w->format.ns_per_unit;
	if (hop->latency == UNKNOWN)
		return;
	w->counters.latencies_withheld += !w->format.ns_per_unit;
	w->counters.latencies_out_of_range += ns >= UNKNOWN;
	hop->latency = w->format.ns_per_unit && ns < UNKNOWN ? ns : UNKNOWN;
}

__noinline int observe_report(struct workspace *w)
{
	if (!w)
		return 0;
	if (unlikely(w->must_learn_unit))
		learn_unit(w);
	w->is_path_named = true;
	for (int index = 0; index < MAX_HOPS && index < w->hop_count; index++) {
		struct hop *hop = &w->hops[index];
		if (unlikely(hop->node == UNKNOWN)) {
			w->is_path_named = false;
			continue;
		}
		if (unlikely(w->format.ns_per_unit != 1))
			scale_latency(w, hop);
		w->hop_index = index;
		observe_hop_ports(w, hop);
	}
	if (likely(w->is_path_named && has_whole_path(w))) {
		observe_flow(w);
		return 0;
	}
	w->counters.reports_without_path++;
	return w->flags & DROPPED && w->has_local ? send_drop(w) : 0;
}

// Only Report 2.0 has several in a datagram.
static __always_inline void take_reports(struct xdp_md *frame, struct workspace *w)
{
	w->next_report = 0;
	for (int report = 0; report < MAX_REPORTS_IN_DATAGRAM; report++) {
		int refusal = parse_report(w);
		w->counters.outcomes[within(refusal, 16)]++;
		if (!refusal)
			observe_report(w);
		if (likely(!w->next_report) && (likely(!w->train_len) || !next_segment(frame, w)))
			return;
	}
	w->counters.outcomes[TOO_LONG]++;
}

static __always_inline void choose_format(struct workspace *w, const __u32 sender[4])
{
	struct sender_prefix key = { 128, { sender[0], sender[1], sender[2], sender[3] } };
	struct format *own = settings.has_sender_formats ? bpf_map_lookup_elem(&sender_formats, &key) : NULL;
	w->format = own ? *own : (struct format){ settings.format.dialect, settings.format.ns_per_unit };
	w->must_learn_unit = false;
	__builtin_memcpy(w->sender, sender, sizeof(w->sender));
	if (!w->format.ns_per_unit)
		recall_unit(w, sender);
}

// Returns an enum refusal. One copy is cheaper than proving each later read to the verifier.
static __always_inline int copy_payload(struct xdp_md *frame, struct workspace *w, const struct datagram *datagram)
{
	__u64 len = datagram->len, present = first_buffer_len(frame) - datagram->at;
	if (unlikely(len > present)) {
		// A jumbo frame can lie in several buffers.
		present = bpf_xdp_get_buff_len(frame) - datagram->at;
		len = len < present ? len : present;
	}
	w->datagram_len = len;
	len -= 1;
	barrier_var(len);
	if (len >= MAX_DATAGRAM)
		return w->datagram_len ? TOO_LONG : TRUNCATED;
	return bpf_xdp_load_bytes(frame, datagram->at, w->bytes, len + 1) ? TRUNCATED : ACCEPTED;
}

// `replay_time` counts only in a replay.
static __always_inline int collect(struct xdp_md *frame, __u64 replay_time)
{
	struct workspace *w = workspace(FOR_PACKETS);
	struct datagram datagram;
	if (!w)
		return XDP_PASS;
	if (!find_datagram(frame, &settings.listen, &datagram)) {
		w->counters.frames_passed++;
		return XDP_PASS;
	}
	// A replay reads the clock too, so that it costs what live traffic does.
	w->now = bpf_ktime_get_coarse_ns();
	if (settings.is_replay)
		w->now = replay_time;
	choose_format(w, datagram.sender);
	int refusal = copy_payload(frame, w, &datagram);
	w->train_len = 0;
	if (unlikely(trains() && w->datagram_len) && split_train(frame, w, datagram.at))
		refusal = ACCEPTED;
	if (unlikely(refusal))
		w->counters.outcomes[refusal]++;
	else
		take_reports(frame, w);
	return settings.passes_reports ? XDP_PASS : XDP_DROP;
}

SEC("xdp.frags")
int hopscope(struct xdp_md *frame)
{
	return collect(frame, 0);
}

// Never attached: user space runs it on a packet of struct question, and reads the answers back.
SEC("xdp")
int hopscope_answer(struct xdp_md *packet)
{
	struct workspace *w = workspace(FOR_QUESTIONS);
	struct question question;
	for (__u32 at = 0; w && at < MAX_QUESTIONS * sizeof(question); at += sizeof(question)) {
		if (bpf_xdp_load_bytes(packet, at, &question, sizeof(question)))
			break;
		w->now = question.time;
		if (question.place.kind)
			ask_about_queue(w, &question);
		else
			ask_about_flow(w, &question);
		bpf_xdp_store_bytes(packet, at, &question.time, sizeof(question.time));
	}
	return XDP_PASS;
}

#include "replay.h"

// Keeps in the object's type information what only local variables use, for the test of the Rust twins.
struct {
	struct drop_record drop;
	struct port_record port;
	struct frame_header header;
	struct clock_record clock;
	struct question question;
	enum refusal refusal;
} described;
