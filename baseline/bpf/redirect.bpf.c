// Hands the reports that arrive on each queue to that queue's AF_XDP socket. All else passes.

#include "listen.h"

const volatile struct listen listen SEC(".rodata.settings");

// User space sets the size to the number of queues.
struct {
	__uint(type, BPF_MAP_TYPE_XSKMAP);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, __u32);
} sockets SEC(".maps");

SEC("xdp")
int hopscope_intake(struct xdp_md *frame)
{
	struct datagram datagram;
	if (!find_datagram(frame, &listen, &datagram))
		return XDP_PASS;
	__u32 queue = frame->rx_queue_index;
	if (!bpf_map_lookup_elem(&sockets, &queue))
		return XDP_PASS;
	// Frames are read in batches, so each takes its time of arrival along, in place of its Ethernet addresses.
	__u64 now = bpf_ktime_get_ns();
	void *start = (void *)(long)frame->data;
	if (start + sizeof now <= (void *)(long)frame->data_end)
		__builtin_memcpy(start, &now, sizeof now);
	return bpf_redirect_map(&sockets, queue, XDP_DROP);
}
