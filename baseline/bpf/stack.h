// The INT shim, header and stack behind the reported packet's TCP or UDP header.
// Each parser returns an enum refusal.
#pragma once

#include "layout.h"
#include "packet.h"

#define TCP_LEN 20
#define INT_MD 1
#define INT_MX 3

static __always_inline bool fills(__u32 len, __u32 stride)
{
	return stride ? len % stride == 0 : !len;
}

static __always_inline int take_stack(struct workspace *w, __u32 len, __u32 stride)
{
	w->stride = stride;
	w->hop_count = stride ? len / stride : 0;
	w->has_stack = true;
	return w->hop_count * stride == len ? ACCEPTED : BAD_STACK_LENGTH;
}

// Whether, read this way, every hop's timestamps are as far apart as its latency says.
__noinline int clocks_agree(struct workspace *w, __u64 items, __u32 bitmap, __u32 len)
{
	if (!w)
		return false;
	__u32 stride = lay_out(&w->stack_layout, items, bitmap);
	for (__u32 index = 0; index <= MAX_HOPS && index * stride < len; index++) {
		__u32 at = w->stack_at + index * stride, stay = residence(w, &w->stack_layout, at);
		__u64 latency = read_field(w, &w->stack_layout, at, LATENCY);
		// On bmv2, GÉANT's latency is in microseconds beside timestamps in nanoseconds.
		if (stay == UNKNOWN || (latency != UNKNOWN && latency != stay && latency * 1000 != stay))
			return false;
	}
	return true;
}

// For an INT 1.0 header whose hop length is not the specification's, which is `spec_len`.
__noinline int infer_layout(struct workspace *w, __u32 bitmap, __u32 len, __u32 stated_len, __u32 spec_len)
{
	if (!w)
		return UNKNOWN_LAYOUT;
	struct layout *layout = &w->stack_layout;
	if (stated_len == spec_len - (bitmap & 0x0200 ? 4 : 0)) {
		int is_onos = fills(len, spec_len);
		if (is_onos && fills(len, stated_len) && len) {
			is_onos = clocks_agree(w, INT_1_0, bitmap, len);
			if (is_onos == clocks_agree(w, INT_INTCOLLECTOR, bitmap, len))
				return UNKNOWN_LAYOUT;
		}
		w->has_halved_queue = !is_onos && !(BYTES(w, w->at)[4] >> 4);
		return take_stack(w, len, lay_out(layout, is_onos ? INT_1_0 : INT_INTCOLLECTOR, bitmap));
	}
	// Private layouts exist that have GÉANT's very header, so its lengths alone prove nothing.
	if (stated_len != lay_out(layout, INT_GEANT, bitmap) || !fills(len, stated_len) ||
	    !clocks_agree(w, INT_GEANT, bitmap, len))
		return UNKNOWN_LAYOUT;
	return take_stack(w, len, stated_len);
}

static __always_inline int parse_int_1_0(struct workspace *w, __u8 *shim, __u32 len)
{
	__u32 bitmap = be16(shim + 8), stated_len = 4 * (shim[6] & 0x1f), dialect = w->format.dialect;
	__u64 items = dialect == DIALECT_INTCOLLECTOR ? INT_INTCOLLECTOR : dialect == DIALECT_GEANT ? INT_GEANT : INT_1_0;
	__u32 stride = lay_out(&w->stack_layout, items, bitmap);
	w->has_holes = be16(shim + 4) & 0x0180;
	w->has_halved_queue = dialect == DIALECT_INTCOLLECTOR;
	if (likely(stride == stated_len) || dialect > DIALECT_SPEC)
		return take_stack(w, len, stride);
	return dialect != DIALECT_AUTO ? UNKNOWN_LAYOUT : infer_layout(w, bitmap, len, stated_len, stride);
}

__noinline int parse_int_0_5(struct workspace *w, __u32 len)
{
	if (!w || len < 4)
		return BAD_STACK_LENGTH;
	__u8 *shim = BYTES(w, w->at), *tail = BYTES(w, w->stack_at + len - 4);
	__u32 stride = lay_out(&w->stack_layout, INT_0_5, be16(shim + 8));
	// The specification defines no bit of the low byte, where GÉANT's oldest program has them all.
	if (stride != 4 * (shim[5] & 0x1f) || !shim[8])
		return UNKNOWN_LAYOUT;
	if (take_stack(w, len - 4, stride))
		return BAD_STACK_LENGTH;
	// The header before 0.5 has its E flag two bits earlier, where 0.5 numbers replicas.
	w->has_holes = shim[4] & 1 || (shim[4] & 4 && shim[6] == shim[7]);
	w->has_halved_queue = w->format.dialect == DIALECT_INTCOLLECTOR;
	// The tail holds the port that signalling by port replaced. Sources that signal by DSCP may leave it empty.
	if (tail[0] == w->flow.protocol && be16(tail + 1))
		w->flow.dst_port = be16(tail + 1);
	return ACCEPTED;
}

__noinline int parse_int_2(struct workspace *w)
{
	if (!w)
		return TRUNCATED;
	__u8 *shim = BYTES(w, w->at);
	__u32 len = 4 * shim[1] - 12, end = w->at + 16 + len, saved = shim[0] >> 2 & 3;
	w->stack_at = w->at + 16;
	if (end > w->end)
		return TRUNCATED;
	if (shim[0] >> 4 != INT_MX) {
		// Each domain instruction lengthens every hop, or else leaves data of unknown length under the stack,
		// which could pass for a hop.
		__u32 stride = 4 * (shim[6] & 0x1f), least = lay_out(&w->stack_layout, INT_2, be16(shim + 8));
		if (be16(shim + 10) ? stride < least + 4 * __builtin_popcount(be16(shim + 12)) : stride != least)
			return UNKNOWN_LAYOUT;
		if (take_stack(w, len, stride))
			return BAD_STACK_LENGTH;
		w->has_holes = shim[4] & 0x06;
	}
	if (saved == 1)
		w->flow.dst_port = be16(shim + 2);
	w->payload_at = saved == 2 ? end + UDP_LEN : end;
	return saved == 2 ? read_ports(w, shim[3], end) : ACCEPTED;
}

// How a network signals INT is a setting of its switches, so the shim is recognised by its own bytes.
static __always_inline bool is_shim(struct workspace *w, __u32 at)
{
	__u8 *shim = BYTES(w, at);
	if (at + 5 > w->end)
		return false;
	// The middle of a RoCEv2 SEND begins alike, but its partition key sets bits that a shim reserves.
	if (shim[0] == INT_MD)
		return !shim[1] && shim[2] >= 3 && (shim[4] >> 4 == 1 || (!(shim[4] >> 4) && !(shim[3] & 3 && is_roce(w))));
	__u32 kind = shim[0] & 0xf3;
	return (kind == INT_MD << 4 || kind == INT_MX << 4) && shim[1] >= 3 && shim[4] >> 4 == 2;
}

// Moves `w->at` from the transport header to the shim. Under TCP it lies before or after the options.
static __always_inline bool find_shim(struct workspace *w)
{
	__u32 transport = w->at, options_end = 4 * (BYTES(w, transport)[12] >> 4);
	if (!w->has_transport || (w->flow.protocol != UDP && w->flow.protocol != TCP))
		return false;
	w->at = transport + (w->flow.protocol == UDP ? UDP_LEN : TCP_LEN);
	if (likely(is_shim(w, w->at)))
		return true;
	w->at = transport + options_end;
	return w->flow.protocol == TCP && options_end > TCP_LEN && is_shim(w, w->at);
}

static __always_inline int parse_stack(struct workspace *w)
{
	w->payload_at = w->at + UDP_LEN;
	if (!find_shim(w))
		return ACCEPTED;
	__u8 *shim = BYTES(w, w->at);
	if (shim[0] != INT_MD)
		return parse_int_2(w);
	__u32 len = 4 * shim[2] - 12;
	w->stack_at = w->at + 12;
	w->payload_at = w->stack_at + len;
	if (w->payload_at > w->end)
		return TRUNCATED;
	// ONOS writes version 0 on the 1.0 layout, where the bits of 0.5's instruction count are zero.
	return shim[4] >> 4 == 1 || !(shim[5] & 0x1f) ? parse_int_1_0(w, shim, len) : parse_int_0_5(w, len);
}
