// The reported packet's flow. Each parser returns an enum refusal, and moves `w->at` past its header.
#pragma once

#include "workspace.h"

#define SCTP 132
#define ROCE_PORT 4791
#define BTH_LEN 12
#define IPV6_FRAGMENT 44
#define MAX_INNER_TAGS 4
#define MAX_IPV6_EXTENSIONS 6

static __always_inline int parse_ethernet(struct workspace *w)
{
	w->at += ETHERNET_LEN;
	for (int tag = 0; tag <= MAX_INNER_TAGS; tag++) {
		if (w->at > w->end)
			return TRUNCATED;
		__u8 *type = BYTES(w, w->at - 2);
		if (likely(be16(type) == ETHER_IPV4 || be16(type) == ETHER_IPV6))
			return ACCEPTED;
		if (!is_vlan_tag(be16(type)))
			break;
		if (!w->flow.vlan)
			w->flow.vlan = be16(type + 2) & 0xfff;
		w->at += 4;
	}
	return NOT_IP;
}

__noinline int parse_ipv6(struct workspace *w)
{
	if (!w)
		return TRUNCATED;
	__u32 *words = (__u32 *)BYTES(w, w->at);
	for (int word = 0; word < 4; word++) {
		w->flow.src[word] = words[2 + word];
		w->flow.dst[word] = words[6 + word];
	}
	w->flow.flags = IS_IPV6;
	w->flow.protocol = ((__u8 *)words)[6];
	w->has_transport = true;
	w->at += IPV6_LEN;
	for (int extension = 0; extension <= MAX_IPV6_EXTENSIONS; extension++) {
		// Hop-by-hop options, routing, fragment and destination options.
		__u8 kind = w->flow.protocol, *header = BYTES(w, w->at);
		if (w->at > w->end)
			return TRUNCATED;
		if (!w->has_transport || (kind != 0 && kind != 43 && kind != IPV6_FRAGMENT && kind != 60))
			return ACCEPTED;
		w->has_transport = kind != IPV6_FRAGMENT || !(be16(header + 2) & 0xfff8);
		w->flow.protocol = header[0];
		w->at += kind == IPV6_FRAGMENT ? 8 : 8 + 8 * header[1];
	}
	return UNSUPPORTED_TYPE;
}

// The packet's stated length is not used: switches often leave it stale.
static __always_inline int parse_ip(struct workspace *w)
{
	__u8 *header = BYTES(w, w->at);
	if (w->at >= w->end)
		return TRUNCATED;
	if (header[0] >> 4 == 6)
		return parse_ipv6(w);
	if (header[0] < 0x45 || header[0] > 0x4f)
		return NOT_IP;
	w->flow.src[0] = *(__u32 *)(header + 12);
	w->flow.dst[0] = *(__u32 *)(header + 16);
	w->flow.protocol = header[9];
	w->has_transport = !(be16(header + 6) & 0x1fff);
	w->at += 4 * (header[0] & 0xf);
	return w->at > w->end ? TRUNCATED : ACCEPTED;
}

static __always_inline int read_ports(struct workspace *w, __u8 protocol, __u32 at)
{
	bool has_ports = protocol == TCP || protocol == UDP || protocol == SCTP;
	if (has_ports && at + 4 > w->end)
		return TRUNCATED;
	__u32 ports = has_ports ? be32(BYTES(w, at)) : 0;
	w->flow.protocol = protocol;
	w->flow.src_port = ports >> 16;
	w->flow.dst_port = ports;
	return ACCEPTED;
}

static __always_inline bool is_roce(const struct workspace *w)
{
	return unlikely(w->flow.dst_port == ROCE_PORT) && w->flow.protocol == UDP;
}

// Adds the queue pair to a RoCEv2 flow, if a whole base transport header is at `w->payload_at`.
static __always_inline void read_queue_pair(struct workspace *w)
{
	__u8 *bth = BYTES(w, w->payload_at);
	__u32 qp = be32(bth + 4) & 0xffffff;
	if (w->payload_at + BTH_LEN > w->end || bth[1] & 0xf || !qp)
		return;
	w->flow.flags |= HAS_QP;
	w->flow.protocol = qp >> 16;
	w->flow.dst_port = qp;
}

// Leaves `w->at` on the transport header.
static __always_inline int parse_flow(struct workspace *w)
{
	w->flow = (struct flow_key){};
	int refusal = w->starts_with_ethernet ? parse_ethernet(w) : ACCEPTED;
	w->ip_at = w->at;
	refusal = refusal ?: parse_ip(w);
	return refusal || !w->has_transport ? refusal : read_ports(w, w->flow.protocol, w->at);
}
