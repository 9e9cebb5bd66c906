// Stands in for a driver: puts frames from memory, one after another, into one packet buffer, and collects each.
// One system call for each frame would cost several times what the collector does.
#pragma once

#define MAX_FED_FRAMES 128
#define MAX_FED_FRAME_LEN 3072
#define FEED_LEN (1 << 16)

// Followed by the frame, and padding to a multiple of eight bytes.
struct frame_header {
	__u64 time, len;
};

struct feed_cursor {
	__u32 at, end;
	// Off, only the harness runs, so that its cost can be measured.
	__u32 collects, unused;
};

struct feed {
	struct feed_cursor cursor;
	__u8 frames[FEED_LEN + sizeof(struct frame_header) + MAX_FED_FRAME_LEN];
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct feed);
} feed SEC(".maps");

// Returns whether it fed one.
__noinline int feed_frame(struct xdp_md *buffer)
{
	__u32 zero = 0;
	struct feed *source = bpf_map_lookup_elem(&feed, &zero);
	if (!source || source->cursor.at >= source->cursor.end)
		return false;
	struct frame_header *header = (void *)source->frames + within(source->cursor.at, FEED_LEN);
	__u64 last = header->len - 1;
	barrier_var(last);
	if (last >= MAX_FED_FRAME_LEN || bpf_xdp_adjust_tail(buffer, last + 1 - first_buffer_len(buffer)) ||
	    bpf_xdp_store_bytes(buffer, 0, header + 1, last + 1))
		return false;
	source->cursor.at += sizeof(*header) + (last & ~7) + 8;
	if (source->cursor.collects)
		collect(buffer, header->time);
	return true;
}

// Returns the number of frames that it fed.
SEC("xdp")
int hopscope_replay(struct xdp_md *buffer)
{
	int count = 0;
	while (count < MAX_FED_FRAMES && feed_frame(buffer))
		count++;
	return count;
}
