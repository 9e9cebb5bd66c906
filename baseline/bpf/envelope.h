// The headers of Telemetry Reports 0.5, 1.0 and 2.0. Each parser returns an enum refusal, and leaves
// `w->at` and `w->end` around the reported packet.
#pragma once

#include "layout.h"

#define DROPPED 0x80
#define CONGESTED 0x40
#define TRACKED 0x20
#define INTERMEDIATE 0x10
#define MAX_TLVS 16

#define REPORT_0_5                                                                                        \
	ITEMS(ITEM(UNUSED, 8), WORD(INGRESS_TIME), WORD(UNUSED), WORD(PORTS), WORD(DROP), WORD(QUEUE),    \
	      WORD(EGRESS_TIME), WORD(UNUSED))
#define REPORT_1_0                                                                                        \
	ITEMS(ITEM(UNUSED, 12), WORD(INGRESS_TIME), WORD(PORTS), WORD(LATENCY), WORD(QUEUE),              \
	      WORD(EGRESS_TIME), WORD(DROP), WORD(UTILIZATION))
#define REPORT_2_0                                                                                        \
	ITEMS(WORD(PORTS), WORD(LATENCY), WORD(QUEUE), ITEM(INGRESS_TIME, 8), ITEM(EGRESS_TIME, 8),       \
	      ITEM(UNUSED, 8), WORD(UTILIZATION), WORD(UNUSED))

__noinline int parse_report_0_5(struct workspace *w)
{
	if (!w)
		return TRUNCATED;
	__u32 next = w->bytes[0];
	if (w->end < 8)
		return TRUNCATED;
	if (next > 2)
		return UNSUPPORTED_TYPE;
	w->at = next ? lay_out(&w->local_layout, REPORT_0_5, next == 1 ? 0xf800 : 0xf600) : 12;
	w->has_local = next;
	w->local_at = 0;
	w->reporting_node = be32(w->bytes + 12);
	w->flags = (w->bytes[1] & 0xe0) | (next == 1 ? DROPPED : 0);
	w->starts_with_ethernet = true;
	return w->at > w->end ? TRUNCATED : ACCEPTED;
}

static __always_inline int parse_report_1_0(struct workspace *w)
{
	__u32 first = be32(w->bytes), next = first >> 21 & 7, metadata_bits = first >> 15 & 0x3f;
	if (w->end < 12)
		return TRUNCATED;
	if (next > 2)
		return UNSUPPORTED_TYPE;
	w->at = 4 * (first >> 24 & 0xf);
	if (w->at < lay_out(&w->local_layout, REPORT_1_0, (0xc0 | metadata_bits) << 8))
		return BAD_LENGTH;
	// ONOS puts D, Q and F six bits early, where the specification has reserved bits.
	w->flags = (first >> 1 | first >> 7) & 0xe0;
	w->has_local = metadata_bits | (w->flags & DROPPED);
	w->local_at = 0;
	w->reporting_node = be32(w->bytes + 4);
	w->starts_with_ethernet = !next;
	return w->at > w->end ? TRUNCATED : ACCEPTED;
}

static __always_inline int find_packet_among_tlvs(struct workspace *w)
{
	for (int tlv = 0; tlv < MAX_TLVS && w->at + 4 <= w->end; tlv++) {
		__u8 *header = BYTES(w, w->at);
		__u32 kind = header[0] >> 4, end = w->at + 4 + 4 * header[1];
		if (end > w->end)
			return TRUNCATED;
		if (kind >= 1 && kind <= 3) {
			w->starts_with_ethernet = kind == 1;
			w->at += 4;
			w->end = end;
			return ACCEPTED;
		}
		w->at = end;
	}
	return UNSUPPORTED_TYPE;
}

static __always_inline int parse_main_part(struct workspace *w, __u32 metadata_len)
{
	__u32 bits = be16(BYTES(w, w->at)), has_drop_word = bits & 1;
	w->local_at = w->at + 8;
	w->at = w->local_at + metadata_len;
	if (w->at > w->end)
		return TRUNCATED;
	// Reserved bits hide where the drop reason lies.
	if (has_drop_word && bits & 0x7e)
		return UNSUPPORTED_TYPE;
	__u32 len = lay_out(&w->local_layout, REPORT_2_0, (bits << 1 & 0xff00) | has_drop_word);
	if (has_drop_word)
		w->local_layout.offsets[DROP] = len - 4;
	w->has_local = len | (w->flags & DROPPED);
	return len > metadata_len ? BAD_LENGTH : ACCEPTED;
}

// Reads the report at `w->at`, and sets `w->next_report` if another follows it.
__noinline int parse_report_2_0(struct workspace *w)
{
	if (!w || w->at + 4 > w->end)
		return TRUNCATED;
	__u8 *header = BYTES(w, w->at);
	// The specification writes "to the end" as 0xff; a widely copied bmv2 program writes 0.
	if (header[1] && header[1] != 0xff) {
		__u32 end = w->at + 4 + 4 * header[1];
		if (end > w->end)
			return TRUNCATED;
		// Less than a word, or zeros, is padding.
		if (end + 4 <= w->end && be32(BYTES(w, end)))
			w->next_report = end;
		w->end = end;
	}
	w->at += 4;
	w->flags = header[3] & 0xf0;
	w->has_local = false;
	w->reporting_node = be32(w->bytes + 4);

	__u32 report_type = header[0] >> 4, inner_type = header[0] & 0xf;
	if (report_type > 1)
		return UNSUPPORTED_TYPE;
	int refusal = report_type ? parse_main_part(w, 4 * header[2]) : ACCEPTED;
	if (refusal)
		return refusal;
	if (inner_type == 1)
		return find_packet_among_tlvs(w);
	w->starts_with_ethernet = inner_type == 3;
	return inner_type >= 3 && inner_type <= 5 ? ACCEPTED : UNSUPPORTED_TYPE;
}

static __always_inline int parse_envelope(struct workspace *w)
{
	w->at = w->next_report ?: 8;
	w->end = w->datagram_len;
	w->next_report = 0;
	if (w->end < 4)
		return TRUNCATED;
	switch (w->bytes[0] >> 4) {
	case 0:
		return parse_report_0_5(w);
	case 1:
		return parse_report_1_0(w);
	case 2:
		return parse_report_2_0(w);
	default:
		return UNKNOWN_VERSION;
	}
}
