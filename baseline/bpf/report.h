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
		return ACCEPTED;
	}
	if (w->hop_count == MAX_HOPS)
		return TOO_MANY_HOPS;
	w->hops[within(w->hop_count++, MAX_HOPS)] = *local;
	return ACCEPTED;
}

// Returns an enum refusal.
__noinline int parse_report(struct workspace *w)
{
	if (!w)
		return TRUNCATED;
	int refusal = parse_envelope(w) ?: parse_flow(w);
	if (refusal)
		return refusal;
	w->has_stack = w->hop_count = w->has_holes = 0;
	refusal = parse_stack(w);
	if (unlikely(refusal)) {
		// A drop or queue report stands on its own header. Its packet may be cut inside the stack, or have a
		// payload that only looks like INT.
		if (!w->has_local || (w->flags & (DROPPED | TRACKED)) == TRACKED)
			return refusal;
		w->has_stack = w->hop_count = w->has_holes = 0;
	}
	if (!w->has_stack && !w->has_local)
		return NO_TELEMETRY;
	if (w->hop_count > MAX_HOPS)
		return TOO_MANY_HOPS;
	read_stack(w);
	return w->has_local ? add_local_hop(w) : ACCEPTED;
}

// Postcards, drop reports and the queue reports of switches on the way tell only a part.
static __always_inline bool has_whole_path(const struct workspace *w)
{
	return w->has_stack && w->hop_count && !(w->flags & (DROPPED | INTERMEDIATE)) &&
	       (w->flags & (TRACKED | CONGESTED)) != CONGESTED;
}

// A switch on the way flags a queue report of a tracked flow just as the sink does.
static __always_inline bool may_lack_hops(const struct workspace *w)
{
	return w->flags & CONGESTED || w->has_holes;
}
