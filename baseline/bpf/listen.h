// Recognises the UDP datagrams that are sent to the report port.
#pragma once

#include <linux/bpf.h>
#include <stdbool.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#define TCP 6
#define UDP 17
#define ETHER_IPV4 0x0800
#define ETHER_IPV6 0x86dd
#define ETHERNET_LEN 14
#define IPV4_LEN 20
#define IPV6_LEN 40
#define UDP_LEN 8
#define MAX_OUTER_TAGS 2

// The kernel lets a program under this licence call only the helpers that are not reserved for the GPL.
char LICENSE[] SEC("license") = "Apache-2.0";

// All in network order. An IPv4 address is mapped into IPv6.
struct listen {
	__u32 address[4];
	__u32 mask[4];
	__u32 port;
};

struct datagram {
	__u32 sender[4];
	// Of the payload, in the frame. The length is what the UDP header claims.
	__u32 at, len;
};

// User space sets both on a host that forwards, where "any address" must not take what is meant for others.
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, __u32);
} is_forwarding SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, 16384);
	__type(key, __u32[4]);
	__type(value, __u8);
} own_addresses SEC(".maps");

static __always_inline bool is_vlan_tag(__u16 ether_type)
{
	return ether_type == 0x8100 || ether_type == 0x88a8 || ether_type == 0x9100;
}

static __always_inline bool is_ours(const volatile struct listen *listen, const __u32 address[4])
{
	__u32 difference = 0;
#pragma unroll
	for (int word = 0; word < 4; word++)
		difference |= (address[word] ^ listen->address[word]) & listen->mask[word];
	__u32 zero = 0, *forwards = bpf_map_lookup_elem(&is_forwarding, &zero);
	if (difference || !forwards || !*forwards)
		return !difference;
	__u32 key[4] = { address[0], address[1], address[2], address[3] };
	return bpf_map_lookup_elem(&own_addresses, key);
}

// Checksums are not looked at: switches leave them zero. Fragments are left to the kernel.
static __always_inline bool find_datagram(struct xdp_md *frame, const volatile struct listen *listen,
					  struct datagram *found)
{
	__u8 *start = (void *)(long)frame->data, *end = (void *)(long)frame->data_end;
	__u32 at = ETHERNET_LEN;
	// The shortest frame that could be a report has room for both tags.
	if (start + ETHERNET_LEN + IPV4_LEN + UDP_LEN > end)
		return false;
	__u16 ether_type = bpf_ntohs(*(__u16 *)(start + at - 2));
#pragma unroll
	for (int tag = 0; tag < MAX_OUTER_TAGS; tag++) {
		if (!is_vlan_tag(ether_type))
			break;
		at += 4;
		ether_type = bpf_ntohs(*(__u16 *)(start + ETHERNET_LEN + 4 * tag + 2));
	}

	barrier_var(at);
	__u8 *ip = start + at;
	__u32 *words = (__u32 *)ip;
	if (ether_type == ETHER_IPV4) {
		if (ip + IPV4_LEN > end || ip[0] < 0x45 || ip[0] > 0x4f || ip[9] != UDP)
			return false;
		__u32 mapped = bpf_htonl(0xffff), destination[4] = { 0, 0, mapped, words[4] };
		if (words[1] & bpf_htonl(0x3fff) || !is_ours(listen, destination))
			return false;
		*found = (struct datagram){ .sender = { 0, 0, mapped, words[3] } };
		at += 4 * (ip[0] & 0xf);
	} else if (ether_type == ETHER_IPV6) {
		if (ip + IPV6_LEN > end || ip[0] >> 4 != 6 || ip[6] != UDP || !is_ours(listen, words + 6))
			return false;
		*found = (struct datagram){ .sender = { words[2], words[3], words[4], words[5] } };
		at += IPV6_LEN;
	} else {
		return false;
	}

	barrier_var(at);
	__u16 *udp = (__u16 *)(start + at);
	if ((__u8 *)udp + UDP_LEN > end || udp[1] != listen->port)
		return false;
	found->at = at + UDP_LEN;
	found->len = bpf_ntohs(udp[2]) - UDP_LEN;
	return true;
}
