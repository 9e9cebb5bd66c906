// The switches' own clocks. User space learns each sender's unit from the readings that are sent up.
#pragma once

#include "report.h"

#define SECOND 1000000000ull
#define MAX_LEARNING_SENDERS 16384
#define SAMPLE_WHILE_LEARNING (SECOND / 500)
#define SAMPLE_ONCE_KNOWN (SECOND / 4)

struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, MAX_LEARNING_SENDERS);
	__type(key, __u32[4]);
	__type(value, struct sender_clock);
} sender_clocks SEC(".maps");

// The low bits of a timestamp, or zero if it is absent or was not filled in.
static __always_inline __u32 read_clock(struct workspace *w, const struct layout *layout, __u32 at, enum field field)
{
	__u32 ticks = read_field(w, layout, at + 4 * layout->has_wide_clock, field);
	return ticks == UNKNOWN ? 0 : ticks;
}

// Of `w->hops[index]`: its ingress time, or else its egress time, or zero.
__noinline __u32 hop_clock(struct workspace *w, __u32 index)
{
	if (!w)
		return 0;
	__u32 ingress = 0, egress = 0;
	if (index < w->stacked_count) {
		__u32 at = w->stack_at + (w->stacked_count - 1 - index) * w->stride;
		ingress = read_clock(w, &w->stack_layout, at, INGRESS_TIME);
		egress = read_clock(w, &w->stack_layout, at, EGRESS_TIME);
	}
	if (w->has_local && index == w->hop_count - 1) {
		ingress = ingress ?: read_clock(w, &w->local_layout, w->local_at, INGRESS_TIME);
		egress = egress ?: read_clock(w, &w->local_layout, w->local_at, EGRESS_TIME);
	}
	return ingress ?: egress;
}

// The timestamp in the header of a Report 0.5 or 1.0, or zero.
static __always_inline __u32 header_clock(struct workspace *w)
{
	__u32 version = w->bytes[0] >> 4, ticks = version ? be32(w->bytes + 12) : be32(w->bytes + 8);
	return version < 2 && ticks != UNKNOWN ? ticks : 0;
}

// The last hop is the least delayed on its way here. Reports 0.5 and 1.0 also have a timestamp in their header.
__noinline int find_clock(struct workspace *w, struct clock_record *record)
{
	if (!w || !record)
		return 0;
	for (__u32 index = 0; index < MAX_HOPS && index < w->hop_count; index++) {
		__u32 ticks = hop_clock(w, index);
		record->has_latencies |= w->hops[index].latency != UNKNOWN;
		if (ticks) {
			record->node = w->hops[index].node;
			// When the packet left, which a filling queue does not hold back.
			record->ticks = ticks + (w->hops[index].latency == UNKNOWN ? 0 : w->hops[index].latency);
		}
	}
	__u32 version = w->bytes[0] >> 4;
	if (!record->ticks && version < 2) {
		record->node = version ? w->reporting_node : UNKNOWN;
		record->ticks = header_clock(w);
	}
	return 0;
}

static __always_inline struct known_unit *known_unit_of(struct workspace *w, const __u32 sender[4])
{
	__u32 hash = bpf_ntohl(sender[3]) * 0x9e3779b1;
	return &w->known_units[within(hash >> (32 - KNOWN_UNIT_BITS), 1 << KNOWN_UNIT_BITS)];
}

static __always_inline void recall_unit(struct workspace *w, const __u32 sender[4])
{
	struct known_unit *known = known_unit_of(w, sender);
	__u32 difference = 0;
#pragma unroll
	for (int word = 0; word < 4; word++)
		difference |= known->sender[word] ^ sender[word];
	if (likely(!difference && w->now < known->until)) {
		w->format.ns_per_unit = known->ns_per_unit;
		return;
	}
	w->must_learn_unit = true;
}

// Sets the unit for a parsed report, if it is known, and sends up a reading when one is due.
__noinline int learn_unit(struct workspace *w)
{
	if (!w)
		return 0;
	struct clock_record record = { .kind = CLOCK_RECORD };
	__builtin_memcpy(record.sender, w->sender, sizeof(record.sender));
	struct sender_clock fresh = {}, *clock = bpf_map_lookup_elem(&sender_clocks, record.sender);
	if (!clock && !bpf_map_update_elem(&sender_clocks, record.sender, &fresh, BPF_NOEXIST))
		clock = bpf_map_lookup_elem(&sender_clocks, record.sender);
	if (!clock)
		return 0;
	find_clock(w, &record);
	if (record.ticks)
		clock->has_clock = true;
	// Without a clock there is nothing to wait for.
	__u32 ns_per_unit = clock->ns_per_unit ?: !clock->has_clock;
	w->format.ns_per_unit = ns_per_unit;
	if (!record.ticks && !record.has_latencies && !has_whole_path(w))
		return 0;
	if (distance(w->now, clock->sampled) >= (ns_per_unit ? SAMPLE_ONCE_KNOWN : SAMPLE_WHILE_LEARNING)) {
		read_exact_time(w);
		clock->sampled = record.time = w->now;
		send_up(w, &record, sizeof(record), 0);
	}
	if (ns_per_unit) {
		struct known_unit *known = known_unit_of(w, record.sender);
		__builtin_memcpy(known->sender, record.sender, sizeof(record.sender));
		known->ns_per_unit = ns_per_unit;
		known->until = w->now + SAMPLE_ONCE_KNOWN;
		w->must_learn_unit = false;
	}
	return 0;
}
