// One report, parsed into a flow and its hops.
#pragma once

#include "envelope.h"
#include "stack.h"

static __always_inline void fill_in(__u32 *word, __u32 other)
{
	if (*word == UNKNOWN)
		*word = other;
}

// A sink puts its own hop in the stack, in the report's header, or partly in each.
__noinline int add_local_hop(struct workspace *w)
{
	if (!w)
		return TOO_MANY_HOPS;
	struct hop *local = &w->local, *last = &w->hops[within(w->hop_count - 1, MAX_HOPS)];
	read_hop(w, &w->local_layout, w->local_at, local);
	local->node = w->reporting_node;
	w->drop_word = read_field(w, &w->local_layout, w->local_at, DROP);
	if (w->hop_count && last->node == local->node) {
		fill_in(&last->ports, local->ports);
		fill_in(&last->latency, local->latency);
		fill_in(&last->queue, local->queue);
		fill_in(&last->utilization, local->utilization);
		// It found room in the stack, so the hole is before it.
		w->hole_at -= w->hole_at > 1;
		return ACCEPTED;
	}
	if (w->hop_count == MAX_HOPS)
		return TOO_MANY_HOPS;
	w->hops[within(w->hop_count++, MAX_HOPS)] = *local;
	return ACCEPTED;
}

// INTCollector's generator splits a queue word in half. No switch has a queue 256.
static __always_inline __u32 with_8_bit_queue_id(__u32 word)
{
	return word >> 24 ? word : word >> 16 << 24 | (word & 0xffff);
}

__noinline int mend_dialect(struct workspace *w)
{
	for (__u32 index = 0; w && index < MAX_HOPS && index < w->hop_count; index++) {
		struct hop *hop = &w->hops[index];
		if (w->has_halved_queue) {
			hop->queue = with_8_bit_queue_id(hop->queue);
			hop->congestion = with_8_bit_queue_id(hop->congestion);
			continue;
		}
		// On bmv2, GÉANT's latency is in microseconds beside timestamps in nanoseconds.
		__u32 stay = residence(w, &w->stack_layout, w->stack_at + (w->hop_count - 1 - index) * w->stride);
		if (w->format.ns_per_unit <= 1 && hop->latency * 1000ull == stay)
			hop->latency = stay;
	}
	return 0;
}

// Returns an enum refusal.
__noinline int parse_report(struct workspace *w)
{
	if (!w)
		return TRUNCATED;
	int refusal = parse_envelope(w) ?: parse_flow(w);
	if (refusal)
		return refusal;
	w->has_stack = w->hop_count = w->has_holes = w->has_halved_queue = 0;
	refusal = parse_stack(w);
	if (unlikely(refusal)) {
		// A drop or queue report stands on its own header. Its packet may be cut inside the stack, or have a
		// payload that only looks like INT.
		if (!w->has_local || (w->flags & (DROPPED | TRACKED)) == TRACKED)
			return refusal;
		w->has_stack = w->hop_count = w->has_holes = 0;
	} else if (is_roce(w)) {
		read_queue_pair(w);
	}
	if (!w->has_stack && !w->has_local)
		return NO_TELEMETRY;
	if (w->hop_count > MAX_HOPS)
		return TOO_MANY_HOPS;
	// An overflow is placed at the end of the stack, where a packet is longest.
	w->hole_at = w->has_holes ? w->hop_count : 0;
	w->stacked_count = w->hop_count;
	read_stack(w);
	if (unlikely(w->has_halved_queue || w->stack_layout.items == INT_GEANT))
		mend_dialect(w);
	return w->has_local ? add_local_hop(w) : ACCEPTED;
}

// Postcards, drop reports and the queue reports of switches on the way tell only a part.
static __always_inline bool has_whole_path(const struct workspace *w)
{
	return w->has_stack && w->hop_count && (w->hole_at || !w->has_holes) && !(w->flags & (DROPPED | INTERMEDIATE)) &&
	       (w->flags & (TRACKED | CONGESTED)) != CONGESTED;
}

// A switch on the way flags a queue report of a tracked flow just as the sink does.
static __always_inline bool may_lack_hops(const struct workspace *w)
{
	return w->flags & CONGESTED || w->has_holes;
}
