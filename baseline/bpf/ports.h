// Detection for links and queues, and their episodes of congestion.
#pragma once

#include "clocks.h"

#define PORT_SLOT_BITS 18
#define PORT_PROBES 32
#define MAX_EPISODES 16384

// What was last exported for a link or a queue. Each value is kept inverted, so that a fresh slot knows none.
struct port {
	__u64 place, refreshed;
	__u32 inverted[2];
	// Bit 0 is the lock.
	__u64 flags;
};

#define IN_EPISODE 2

// Open addressing in an array, which the kernel reads without a call. Slots are never given back.
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1 << PORT_SLOT_BITS);
	__type(key, __u32);
	__type(value, struct port);
} ports SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, MAX_EPISODES);
	__type(key, __u64);
	__type(value, struct congestion_record);
} episodes SEC(".maps");

// When a report saw a queue. `clock` is the switch's own, or zero.
struct observed {
	__u64 arrived;
	__u32 clock;
};

// The newest report of each queue's present episode, or of its last one.
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 2 * MAX_EPISODES);
	__type(key, __u64);
	__type(value, struct observed);
} newest_reports SEC(".maps");

struct queue_sender {
	__u64 place;
	__u32 sender[4], node, zero;
};

// A report's place among those of its sender.
struct sent {
	__u64 arrived;
	__u32 clock, sequence, sequence_mask, hw_id;
};

// The same for each of a queue's senders, where its hops have no clock.
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 2 * MAX_EPISODES);
	__type(key, struct queue_sender);
	__type(value, struct sent);
} newest_sent SEC(".maps");

// A struct place as one word.
static __always_inline __u64 place_of(const struct hop *hop, __u64 queue, __u64 kind)
{
	return hop->node | (__u64)(hop->ports & 0xffff) << 32 | queue << 48 | kind << 56;
}

static __always_inline struct place unpacked(__u64 place)
{
	return (struct place){ .node = place, .port = place >> 32, .queue = place >> 48, .kind = place >> 56 };
}

static __always_inline __u64 packed(const struct place *place)
{
	return place_of(&(struct hop){ .node = place->node, .ports = place->port }, place->queue, place->kind);
}

static __always_inline struct port *slot_of(__u64 place, __u32 probe)
{
	// A link's queues follow it, so the first shares its cache line. Probes step well past them.
	__u32 port = ((__u32)place * 0x9e3779b1 + (__u16)(place >> 32) * 0x85ebca6b) >> (33 - PORT_SLOT_BITS);
	__u32 queue = (place >> 48 & 0xff) + (place >> 56 == QUEUE_RECORD);
	__u32 slot = (2 * port + queue + 263 * probe) & ((1 << PORT_SLOT_BITS) - 1);
	return bpf_map_lookup_elem(&ports, &slot);
}

static __always_inline struct port *find_or_claim(__u64 place)
{
	for (__u32 probe = 0; probe < PORT_PROBES; probe++) {
		struct port *port = slot_of(place, probe);
		if (!port)
			break;
		__u64 owner = port->place ?: __sync_val_compare_and_swap(&port->place, 0, place);
		if (!owner || owner == place)
			return port;
	}
	return NULL;
}

__noinline int lock_port(struct port *port)
{
	for (int attempt = 0; port && attempt < LOCK_ATTEMPTS; attempt++)
		if (!(__sync_fetch_and_or(&port->flags, 1) & 1))
			return true;
	return false;
}

static __always_inline void unlock_port(struct port *port, bool is_in_episode)
{
	__sync_lock_test_and_set(&port->flags, is_in_episode ? IN_EPISODE : 0);
}

static __always_inline bool send_episode(struct workspace *w, struct congestion_record *episode, int reason, __u64 time)
{
	__u64 flow_count = within(episode->flow_count, 2 * MAX_EPISODE_FLOWS);
	episode->reason = reason;
	episode->time = time;
	return flow_count <= MAX_EPISODE_FLOWS &&
	       send_up(w, episode, offsetof(struct congestion_record, flows) + flow_count * sizeof(struct flow_key), 1);
}

static __always_inline bool is_same_flow(const struct flow_key *a, const struct flow_key *b)
{
	__u64 difference = 0;
#pragma unroll
	for (int word = 0; word < sizeof(*a) / 8; word++)
		difference |= ((const __u64 *)a)[word] ^ ((const __u64 *)b)[word];
	return !difference;
}

static __always_inline void join_episode(struct congestion_record *episode, const struct flow_key *flow)
{
	for (int index = 0; index < MAX_EPISODE_FLOWS; index++) {
		if (index == episode->flow_count) {
			episode->flows[index] = *flow;
			episode->flow_count++;
			return;
		}
		if (is_same_flow(&episode->flows[index], flow))
			return;
	}
}

// Returns when the queue's episode would end in silence, or zero if it has none now.
static __always_inline __u64 end_if_silent(struct workspace *w, __u64 place)
{
	struct congestion_record *episode = bpf_map_lookup_elem(&episodes, &place);
	if (!episode)
		return 0;
	__u64 due = episode->last_seen + settings.congestion_silence;
	if (w->now < due || !send_episode(w, episode, END, due))
		return due;
	bpf_map_delete_elem(&episodes, &place);
	return 0;
}

static __always_inline bool start_episode(struct workspace *w, __u64 place, __u32 depth)
{
	struct congestion_record *episode = &w->episode;
	episode->kind = CONGESTION_RECORD;
	episode->place = unpacked(place);
	episode->peak = depth;
	episode->started = episode->last_seen = w->now;
	episode->flows[0] = w->flow;
	episode->flow_count = 1;
	if (bpf_map_update_elem(&episodes, &place, episode, BPF_ANY)) {
		w->counters.ports_untracked++;
		return false;
	}
	if (send_episode(w, episode, START, w->now))
		return true;
	bpf_map_delete_elem(&episodes, &place);
	return false;
}

// Returns whether the queue is in an episode afterwards.
__noinline int follow_episode(__u64 place, __u32 depth)
{
	struct workspace *w = workspace(FOR_PACKETS);
	if (!w)
		return false;
	__u64 key = place;
	struct congestion_record *episode = bpf_map_lookup_elem(&episodes, &key);
	if (depth == UNKNOWN)
		return episode ? 1 : 0;
	if (!episode)
		return depth >= settings.congestion_high && start_episode(w, place, depth);
	if (w->now > episode->last_seen)
		episode->last_seen = w->now;
	if (depth > episode->peak)
		episode->peak = depth;
	if (depth > settings.congestion_low) {
		join_episode(episode, &w->flow);
		return true;
	}
	if (!send_episode(w, episode, END, w->now))
		return true;
	bpf_map_delete_elem(&episodes, &key);
	return false;
}

static __always_inline struct queue_sender queue_sender_of(struct workspace *w, __u64 place)
{
	// A Report 0.5 with no metadata of its own names no node.
	struct queue_sender key = { .place = place, .node = w->bytes[0] ? w->reporting_node : UNKNOWN };
	__builtin_memcpy(key.sender, w->sender, sizeof(key.sender));
	return key;
}

static __always_inline struct sent read_sent(struct workspace *w)
{
	__u32 first = be32(w->bytes);
	if (first >> 28 == 2)
		return (struct sent){ w->now, 0, first, 0x3fffff, first >> 22 & 0x3f };
	__u32 sequence = first >> 28 ? be32(w->bytes + 8) : be32(w->bytes + 4);
	return (struct sent){ w->now, header_clock(w), sequence, UNKNOWN, first & 0x3f };
}

__noinline int is_late_from_sender(struct workspace *w, __u64 place)
{
	if (!w)
		return false;
	struct queue_sender key = queue_sender_of(w, place);
	struct sent own = read_sent(w), *newest = bpf_map_lookup_elem(&newest_sent, &key);
	if (!newest || distance(w->now, newest->arrived) >= 2 * SECOND)
		return false;
	if (own.clock && newest->clock && own.clock != newest->clock)
		return newest->clock - own.clock < 1 << 30;
	__u32 behind = (newest->sequence - own.sequence) & own.sequence_mask;
	return own.hw_id == newest->hw_id && behind && behind < 1 << 16;
}

__noinline int note_sent(struct workspace *w, __u64 place)
{
	if (!w)
		return 0;
	struct queue_sender key = queue_sender_of(w, place);
	struct sent own = read_sent(w), *newest = bpf_map_lookup_elem(&newest_sent, &key);
	if (newest)
		*newest = own;
	else
		bpf_map_update_elem(&newest_sent, &key, &own, BPF_ANY);
	return 0;
}

// Whether the present hop is older than the queue's newest, as `Newest::is_after` has it.
__noinline int is_late(struct workspace *w, __u64 place)
{
	struct observed *newest = w ? bpf_map_lookup_elem(&newest_reports, &place) : NULL;
	if (!newest)
		return false;
	__u32 clock = hop_clock(w, w->hop_index);
	if (!clock && is_late_from_sender(w, place))
		return true;
	if (clock && newest->clock && clock != newest->clock)
		return newest->clock - clock < 1 << 30 && distance(w->now, newest->arrived) < 2 * SECOND;
	return w->now < newest->arrived && newest->arrived - w->now < SECOND;
}

__noinline int note_newest(struct workspace *w, __u64 place)
{
	if (!w)
		return 0;
	struct observed observed = { w->now, hop_clock(w, w->hop_index) };
	if (!observed.clock)
		note_sent(w, place);
	struct observed *newest = bpf_map_lookup_elem(&newest_reports, &place);
	if (newest)
		*newest = observed;
	else
		bpf_map_update_elem(&newest_reports, &place, &observed, BPF_ANY);
	return 0;
}

static __always_inline __u64 threshold_of(bool is_queue)
{
	return is_queue ? settings.queue_occupancy : settings.link_utilization;
}

static __always_inline bool is_port_quiet(const struct workspace *w, const struct port *port, bool is_queue, __u32 first,
					  __u32 second)
{
	if (is_queue && (port->flags || (first != UNKNOWN && first >= settings.congestion_high) ||
			 is_news(~port->inverted[1], second, settings.queue_congestion)))
		return false;
	return !is_news(~port->inverted[0], first, threshold_of(is_queue)) && !is_refresh_due(port->refreshed, w->now);
}

static __always_inline void export_values(struct workspace *w, struct port *port, bool is_queue, __u32 first, __u32 second)
{
	bool refresh = !(port->inverted[0] | port->inverted[1]) || is_refresh_due(port->refreshed, w->now);
	struct port_record record = {
		.kind = is_queue ? QUEUE_RECORD : LINK_RECORD,
		.time = w->now,
		.place = unpacked(port->place),
		.readings = { compare(~port->inverted[0], first, threshold_of(is_queue), refresh),
			      compare(~port->inverted[1], second, settings.queue_congestion, refresh) },
	};
	__u32 events = !!record.readings[0].reason + !!record.readings[1].reason;
	if (!events || !send_up(w, &record, sizeof(record), events))
		return;
	if (refresh)
		port->refreshed = w->now;
	if (record.readings[0].reason)
		port->inverted[0] = ~first;
	if (record.readings[1].reason)
		port->inverted[1] = ~second;
}

__noinline int update_port(struct workspace *w, __u64 place, __u32 first, __u32 second)
{
	if (!w)
		return 0;
	bool is_queue = place >> 56 == QUEUE_RECORD;
	struct port *port = find_or_claim(place);
	if (!port) {
		w->counters.ports_untracked++;
		return 0;
	}
	if (is_port_quiet(w, port, is_queue, first, second))
		return 0;
	if (!lock_port(port)) {
		w->counters.updates_contended++;
		return 0;
	}
	read_exact_time(w);
	bool has_depth = is_queue && first != UNKNOWN, is_late_report = has_depth && is_late(w, place);
	bool is_in_episode = port->flags & IN_EPISODE && end_if_silent(w, place);
	// A newer report has told the opposite.
	if (is_late_report && (first <= settings.congestion_low) == is_in_episode) {
		unlock_port(port, is_in_episode);
		return 0;
	}
	export_values(w, port, is_queue, first, second);
	bool is_congested = is_in_episode || (has_depth && first >= settings.congestion_high);
	if (is_congested && has_depth && !is_late_report)
		note_newest(w, place);
	unlock_port(port, is_congested && follow_episode(place, first));
	return 0;
}

static __always_inline void observe_port(struct workspace *w, __u64 place, bool is_queue, __u32 first, __u32 second)
{
	struct port *port = slot_of(place, 0);
	if (unlikely(!port || port->place != place || !is_port_quiet(w, port, is_queue, first, second)))
		update_port(w, place, first, second);
}

static __always_inline __u32 without_queue_id(__u32 word)
{
	return word == UNKNOWN ? UNKNOWN : word & 0xffffff;
}

static __always_inline void observe_hop_ports(struct workspace *w, const struct hop *hop)
{
	// INT 0.5 alone has a congestion status.
	if (likely(hop->congestion == UNKNOWN)) {
		if (hop->queue != UNKNOWN)
			observe_port(w, place_of(hop, hop->queue >> 24, QUEUE_RECORD), true, hop->queue & 0xffffff, UNKNOWN);
	} else {
		__u32 id = (hop->queue != UNKNOWN ? hop->queue : hop->congestion) >> 24;
		update_port(w, place_of(hop, id, QUEUE_RECORD), without_queue_id(hop->queue), hop->congestion & 0xffffff);
	}
	if (hop->utilization != UNKNOWN)
		observe_port(w, place_of(hop, 0, LINK_RECORD), false, hop->utilization, UNKNOWN);
}

// See struct question.
__noinline int ask_about_queue(struct workspace *w, struct question *question)
{
	if (!w || !question)
		return 0;
	__u64 place = packed(&question->place);
	struct port *port = find_or_claim(place);
	if (!port || !lock_port(port))
		return 0;
	question->time = end_if_silent(w, place);
	unlock_port(port, question->time);
	return 0;
}
