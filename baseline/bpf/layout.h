// Where the fields of a hop lie, and reading them.
#pragma once

#include "workspace.h"

#define ABSENT 0xff

// A field and its length for each of eight bits, most significant first.
#define ITEM(field, len) ((__u64)((field) << 4 | (len)))
#define WORD(field) ITEM(field, 4)
#define ITEMS(a, b, c, d, e, f, g, h) (a << 56 | b << 48 | c << 40 | d << 32 | e << 24 | f << 16 | g << 8 | h)
#define INT_ITEMS(clock_len, bit_6)                                                               \
	ITEMS(WORD(NODE), WORD(PORTS), WORD(LATENCY), WORD(QUEUE), ITEM(INGRESS_TIME, clock_len), \
	      ITEM(EGRESS_TIME, clock_len), bit_6, WORD(UTILIZATION))

#define INT_0_5 INT_ITEMS(4, WORD(CONGESTION))
#define INT_1_0 INT_ITEMS(4, ITEM(UNUSED, 8))
#define INT_2 INT_ITEMS(8, ITEM(UNUSED, 8))
#define INT_INTCOLLECTOR INT_ITEMS(4, WORD(UNUSED))
#define INT_GEANT INT_ITEMS(8, WORD(UNUSED))

// `bits` is an instruction bitmap: each of its low eight bits only lengthens the hop by a word.
__noinline int work_out_layout(struct layout *layout, __u64 items, __u32 bits)
{
	if (!layout)
		return 0;
	*layout = (struct layout){ .items = items, .bits = bits };
	__builtin_memset(layout->offsets, ABSENT, sizeof(layout->offsets));
	for (int bit = 0; bit < 8; bit++) {
		__u32 item = items >> (56 - 8 * bit) & 0xff, is_set = bits >> (15 - bit) & 1;
		layout->offsets[within(is_set * (item >> 4) + (1 - is_set) * UNUSED, 16)] = layout->len;
		*(volatile __u8 *)&layout->len += is_set * (item & 0xf);
		if (item == ITEM(INGRESS_TIME, 8))
			layout->has_wide_clock = true;
	}
	for (int bit = 0; bit < 8; bit++)
		layout->len += 4 * (bits >> bit & 1);
	__u8 *at = layout->offsets;
	layout->is_usual = !at[NODE] && at[PORTS] == 4 && at[LATENCY] == 8 && at[QUEUE] == 12 && at[CONGESTION] == ABSENT;
	return 0;
}

// Returns the length of a hop.
static __always_inline __u32 lay_out(struct layout *layout, __u64 items, __u32 bits)
{
	if (unlikely(layout->items != items || layout->bits != bits))
		work_out_layout(layout, items, bits);
	return layout->len;
}

static __always_inline __u32 read_field(struct workspace *w, const struct layout *layout, __u32 at, enum field field)
{
	__u32 offset = layout->offsets[field];
	return offset == ABSENT ? UNKNOWN : be32(BYTES(w, at + offset));
}

// Egress time less ingress time, across a wrap of a 32-bit clock. Half the range or more is taken for clocks
// that disagree, and zero for a timestamp that was not filled in.
__noinline __u32 residence(struct workspace *w, const struct layout *layout, __u32 at)
{
	if (!w || !layout || layout->offsets[INGRESS_TIME] == ABSENT || layout->offsets[EGRESS_TIME] == ABSENT)
		return UNKNOWN;
	__u8 *ingress = BYTES(w, at + layout->offsets[INGRESS_TIME]), *egress = BYTES(w, at + layout->offsets[EGRESS_TIME]);
	__u64 entered = be32(ingress), left = be32(egress), unknown = UNKNOWN;
	if (layout->has_wide_clock) {
		entered = entered << 32 | be32(ingress + 4);
		left = left << 32 | be32(egress + 4);
		unknown = UNKNOWN_TOTAL;
	}
	__u64 elapsed = (left - entered) & unknown;
	return !entered || !left || entered == unknown || left == unknown || elapsed >> 31 ? UNKNOWN : elapsed;
}

__noinline int read_hop(struct workspace *w, const struct layout *layout, __u32 at, struct hop *hop)
{
	if (!w || !layout || !hop)
		return 0;
	hop->node = read_field(w, layout, at, NODE);
	hop->ports = read_field(w, layout, at, PORTS);
	hop->latency = read_field(w, layout, at, LATENCY);
	hop->queue = read_field(w, layout, at, QUEUE);
	hop->congestion = read_field(w, layout, at, CONGESTION);
	hop->utilization = read_field(w, layout, at, UTILIZATION);
	if (hop->latency == UNKNOWN)
		hop->latency = residence(w, layout, at);
	return 0;
}

// Fills `w->hops`, source first.
static __always_inline void read_stack(struct workspace *w)
{
	const struct layout *layout = &w->stack_layout;
	__u32 count = w->hop_count, stride = w->stride, at = w->stack_at + count * stride;
	for (__u32 index = 0; index < MAX_HOPS && index < count; index++) {
		struct hop *hop = &w->hops[index];
		at -= stride;
		__u8 *bytes = BYTES(w, at);
		if (likely(layout->is_usual && be32(bytes + 8) != UNKNOWN))
			*hop = (struct hop){ be32(bytes), be32(bytes + 4), be32(bytes + 8), be32(bytes + 12), UNKNOWN,
					     read_field(w, layout, at, UTILIZATION) };
		else
			read_hop(w, layout, at, hop);
	}
}
