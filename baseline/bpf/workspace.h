// The settings, the ring, and what one processor knows of the report that it is working on.
//
// A function that is not static is verified once, by itself, which keeps the verifier's work small. The price
// is a call, and a test of each pointer for null, so the path of a report that changes nothing has few of them.
// Older kernels allow calls eight deep, which a replay reaches.
#pragma once

#include "shared.h"

#define MAX_DATAGRAM 16384
// Another processor holds an entry for well under a microsecond.
#define LOCK_ATTEMPTS 256

const volatile struct settings settings SEC(".rodata.settings");

enum field { NODE, PORTS, LATENCY, QUEUE, INGRESS_TIME, EGRESS_TIME, CONGESTION, UTILIZATION, DROP, UNUSED };

struct layout {
	// What the offsets were worked out from. Most reports are laid out as the last one was.
	__u64 items;
	__u16 bits;
	__u8 len, has_wide_clock;
	// Node, ports, latency and queue come first, and there is no congestion word.
	__u32 is_usual;
	__u8 offsets[16];
};

struct hop {
	__u32 node, ports, latency, queue, congestion, utilization;
};

#define KNOWN_UNIT_BITS 6

// A learned unit, which holds until the sender's clock is next to be sampled.
struct known_unit {
	__u32 sender[4], ns_per_unit;
	__u64 until;
};

struct workspace {
	struct counters counters;
	__u64 now;
	struct format format;
	__u32 sender[4], must_learn_unit;
	// In the frame: what is left of a train, and how long its datagrams are.
	__u32 train_at, train_len, segment_len;

	// Offsets into `bytes`: the part of the report that is yet to be parsed, and what follows the report.
	__u32 at, end, next_report, datagram_len;
	__u32 reporting_node, flags, starts_with_ethernet, has_transport, ip_at, payload_at;
	__u32 has_local, local_at, drop_word;
	__u32 has_stack, stack_at, stride, has_holes, has_halved_queue;
	__u32 hop_count, stacked_count, hop_index, hole_at, is_path_named;
	struct layout stack_layout, local_layout;
	struct flow_key flow;
	struct hop local, hops[MAX_HOPS];

	// A flow's next state and its events are drafted here, and stand only if the ring takes the events.
	__u32 recalled, event_count;
	struct flow_entry draft;
	struct flow_record record;
	struct congestion_record episode;

	struct known_unit known_units[1 << KNOWN_UNIT_BITS];

	// The slack lets a read begin at any masked offset.
	__u8 bytes[MAX_DATAGRAM + 64];
};

// A packet could interrupt a question from user space, so each has its own.
enum purpose { FOR_PACKETS, FOR_QUESTIONS };

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 2);
	__type(key, __u32);
	__type(value, struct workspace);
} workspaces SEC(".maps");

// User space sets the size.
struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
} ring SEC(".maps");

// Linux 6.1 takes a map's key or value only from the stack or another map, and does not know a function's
// argument for either. So keys are copied, and a value's workspace is looked up again.
static __always_inline struct workspace *workspace(enum purpose purpose)
{
	return bpf_map_lookup_elem(&workspaces, &purpose);
}

static __always_inline __u32 first_buffer_len(const struct xdp_md *frame)
{
	__u32 len = frame->data_end - frame->data;
	// Or the compiler could do arithmetic on one end alone, which the verifier forbids.
	barrier_var(len);
	return len;
}

// An index that the verifier can see to be below `size`, a power of two.
static __always_inline __u64 within(__u64 index, __u64 size)
{
	barrier_var(index);
	return index & (size - 1);
}

#define BYTES(w, at) ((w)->bytes + within(at, MAX_DATAGRAM))

static __always_inline __u32 be16(const __u8 *bytes)
{
	return bpf_ntohs(*(const __u16 *)bytes);
}

static __always_inline __u32 be32(const __u8 *bytes)
{
	return bpf_ntohl(*(const __u32 *)bytes);
}

// The coarse clock is enough to find a report quiet. An event gets the exact time.
static __always_inline void read_exact_time(struct workspace *w)
{
	if (!settings.is_replay)
		w->now = bpf_ktime_get_ns();
}

static __always_inline __u64 distance(__u64 a, __u64 b)
{
	// Without a branch, since either is the larger as often as not.
	__s64 difference = a - b, sign = difference >> 63;
	barrier_var(sign);
	return (difference ^ sign) - sign;
}

static __always_inline bool has_passed(__u64 period, __u64 since, __u64 now)
{
	return now >= since && now - since >= period;
}

static __always_inline bool is_refresh_due(__u64 refreshed, __u64 now)
{
	return distance(now, refreshed) >= settings.refresh;
}

static __always_inline bool is_crossed(__u64 exported, __u64 value, __u64 threshold)
{
	if (settings.is_interval)
		return exported / threshold != value / threshold;
	return distance(exported, value) > threshold;
}

static __always_inline bool is_news(__u32 exported, __u32 value, __u64 threshold)
{
	return value != UNKNOWN && (exported == UNKNOWN || is_crossed(exported, value, threshold));
}

static __always_inline struct reading compare(__u32 exported, __u32 value, __u64 threshold, bool refresh)
{
	struct reading reading = { .reason = QUIET, .value = value, .previous = exported };
	if (is_news(exported, value, threshold))
		reading.reason = exported == UNKNOWN ? NEW : CHANGE;
	else if (refresh && value != UNKNOWN)
		reading.reason = REFRESH;
	return reading;
}

// The kernel's own lock forbids calls while it is held, and the ring needs one.
static __always_inline bool try_lock(__u64 *lock)
{
	return !__sync_val_compare_and_swap(lock, 0, 1);
}

static __always_inline void unlock(__u64 *lock)
{
	__sync_lock_test_and_set(lock, 0);
}

// User space polls, so that no report pays for waking it.
static __always_inline bool send_up(struct workspace *w, void *record, __u64 len, __u32 events)
{
	if (likely(!bpf_ringbuf_output(&ring, record, len, BPF_RB_NO_WAKEUP)))
		return true;
	w->counters.events_lost += events;
	return false;
}
