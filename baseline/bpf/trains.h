// Behind the driver, datagrams that were sent with segmentation offload arrive as one. XDP is not told how long
// each is, so the second is found by its likeness to the first.
#pragma once

#include "report.h"

#define MAX_SEGMENT_LEN 2048

// A reported packet's payload could imitate a train, so only one from this host is read.
enum train_policy { NO_TRAINS, COUNT_TRAINS, READ_TRAINS };

// User space sets it once it knows how the program is attached.
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, __u32);
} train_policy SEC(".maps");

static __always_inline __u32 trains(void)
{
	__u32 zero = 0, *policy = bpf_map_lookup_elem(&train_policy, &zero);
	return policy ? *policy : NO_TRAINS;
}

// Whether a report of the parsed one's kind begins at `at`, with the same kind of IP packet in the same place.
__noinline int begins_alike(struct workspace *w, __u32 at)
{
	if (!w)
		return false;
	__u8 *first = w->bytes, *other = BYTES(w, at), *ip = BYTES(w, w->ip_at - 2), *other_ip = BYTES(w, at + w->ip_at - 2);
	// The masks leave out the flags, the pipe and the sequence number.
	__u32 difference = first[0] >> 4 == 2 ? (first[0] ^ other[0]) >> 4 | (be16(first + 8) ^ be16(other + 8)) :
						(be16(first) ^ be16(other)) & 0xff1f;
	if (w->starts_with_ethernet)
		difference |= be16(ip) ^ be16(other_ip);
	return !(difference | (ip[2] ^ other_ip[2]));
}

// Zero if the `len` bytes that were copied hold no second datagram.
__noinline __u32 find_segment_len(struct workspace *w, __u32 len)
{
	if (!w)
		return 0;
	__u32 parsed = w->has_stack ? w->stack_at + w->stacked_count * w->stride : w->at;
	for (__u32 step = 0; step < MAX_SEGMENT_LEN; step++) {
		__u32 at = *(volatile __u32 *)&parsed + step;
		if (at + w->ip_at + IPV4_LEN > len)
			break;
		if (begins_alike(w, at))
			return at;
	}
	return 0;
}

// Copies the front of the `len` bytes at `at`.
static __always_inline bool copy_part(struct xdp_md *frame, struct workspace *w, __u32 at, __u64 len)
{
	__u64 last = (len < MAX_DATAGRAM ? len : MAX_DATAGRAM) - 1;
	barrier_var(last);
	if (last >= MAX_DATAGRAM)
		return false;
	w->datagram_len = last + 1;
	return !bpf_xdp_load_bytes(frame, at, w->bytes, last + 1);
}

// If the payload at `at` is a train, leaves its first datagram in `w->bytes`, and returns true.
__noinline int split_train(struct xdp_md *frame, struct workspace *w, __u32 at)
{
	if (!w)
		return false;
	__u32 len = w->datagram_len;
	w->next_report = 0;
	__u32 segment_len = copy_part(frame, w, at, len) && !parse_report(w) ? find_segment_len(w, w->datagram_len) : 0;
	w->datagram_len = segment_len ?: len;
	if (!segment_len)
		return false;
	if (trains() == READ_TRAINS) {
		w->segment_len = segment_len;
		w->train_at = at + segment_len;
		w->train_len = len - segment_len;
	} else {
		w->counters.reports_unread += (len - 1) / segment_len;
	}
	return true;
}

__noinline int next_segment(struct xdp_md *frame, struct workspace *w)
{
	if (!w)
		return false;
	__u32 at = w->train_at, len = w->train_len < w->segment_len ? w->train_len : w->segment_len;
	w->train_at += len;
	w->train_len -= len;
	return copy_part(frame, w, at, len);
}
