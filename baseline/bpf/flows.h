// Detection for flows: the path, its latency and the latency of each hop.
#pragma once

#include "report.h"

// User space sets the size. An entry takes memory only while its flow lives.
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, 1);
	__type(key, struct flow_key);
	__type(value, struct flow_entry);
} flows SEC(".maps");

static __always_inline struct step step_of(const struct flow_state *state, __u64 index)
{
	return (struct step){ .node = state->hops[index].node, .port = state->ports[index] };
}

static __always_inline bool is_same_step(const struct flow_state *known, __u64 index, const struct hop *hop)
{
	return !((known->hops[index].node ^ hop->node) | (known->ports[index] ^ (hop->ports & 0xffff)));
}

// A sum in which any hop's latency was unknown has a bit set above those of every true sum.
static __always_inline __u64 add_latency(__u64 sum, __u32 latency)
{
	return sum + latency + (((__u64)latency + 1) >> 32 << 40);
}

static __always_inline __u64 total_of(const struct workspace *w, __u64 sum)
{
	return sum >> 40 || w->has_holes ? UNKNOWN_TOTAL : sum;
}

static __always_inline bool is_total_news(__u64 exported, __u64 total)
{
	return total != UNKNOWN_TOTAL && (exported == UNKNOWN_TOTAL || is_crossed(exported, total, settings.flow_latency));
}

static __always_inline bool is_flow_quiet(const struct workspace *w, const struct flow_state *known)
{
	__u64 sum = 0;
	if (known->path_len != w->hop_count || known->hole_at != w->hole_at || is_refresh_due(known->refreshed, w->now) ||
	    has_passed(settings.expiry, known->last_seen, w->now))
		return false;
	for (int index = 0; index < MAX_HOPS && index < w->hop_count; index++) {
		const struct hop *hop = &w->hops[index];
		if (!is_same_step(known, index, hop) ||
		    is_news(known->hops[index].latency, hop->latency, settings.hop_latency))
			return false;
		sum = add_latency(sum, hop->latency);
	}
	return !is_total_news(known->latency, total_of(w, sum));
}

static __always_inline void start_afresh(struct flow_state *state, __u64 now)
{
	state->first_seen = state->last_seen = state->refreshed = now;
	state->latency = UNKNOWN_TOTAL;
	state->path_len = state->hole_at = state->remembered = 0;
}

static __always_inline void begin_record(struct workspace *w, __u64 time, __u8 hop_count)
{
	__builtin_memset(&w->record, 0, offsetof(struct flow_record, flow));
	w->record.time = time;
	w->record.flow = w->flow;
	w->record.hop_count = hop_count;
	w->event_count = 0;
}

static __always_inline bool send_record(struct workspace *w)
{
	struct flow_record *record = &w->record;
	__u64 longer = record->hop_count > record->previous_hop_count ? record->hop_count : record->previous_hop_count;
	longer = within(longer, 2 * MAX_HOPS);
	return longer <= MAX_HOPS &&
	       send_up(w, record, offsetof(struct flow_record, hops) + longer * sizeof(struct hop_entry), w->event_count);
}

// Returns whether the ring took the event.
__noinline int send_expiry(struct workspace *w, const struct flow_state *known)
{
	if (!w || !known || !known->path_len)
		return true;
	begin_record(w, known->last_seen + settings.expiry, known->path_len);
	w->record.path_reason = EXPIRED;
	w->record.hole_at = known->hole_at;
	w->event_count = 1;
	for (int index = 0; index < MAX_HOPS; index++)
		w->record.hops[index] = (struct hop_entry){ .step = step_of(known, index) };
	return send_record(w);
}

// Whether the report's hops are the known path with some left out.
__noinline int is_part_of_path(struct workspace *w, const struct flow_state *known)
{
	if (!w || !known || w->hop_count >= known->path_len)
		return false;
	volatile __u32 *matched = &w->recalled;
	*matched = 0;
	for (int index = 0; index < MAX_HOPS && index < known->path_len && *matched < w->hop_count; index++) {
		const struct hop *seen = &w->hops[within(*matched, MAX_HOPS)];
		__u16 port = seen->ports, known_port = known->ports[index];
		if (known->hops[index].node == seen->node && (port == known_port || port == 0xffff || known_port == 0xffff))
			++*matched;
	}
	return *matched == w->hop_count;
}

// The latency last exported for a node. In a loop, each visit of a node has its own.
__noinline __u32 recall(struct workspace *w, const struct flow_state *known, __u32 node)
{
	for (int index = 0; w && known && index < MAX_REMEMBERED && index < known->remembered; index++) {
		if (known->hops[index].node == node && !(w->recalled >> index & 1)) {
			w->recalled |= 1u << index;
			return known->hops[index].latency;
		}
	}
	return UNKNOWN;
}

__noinline int draft_new_path(struct workspace *w, const struct flow_state *known)
{
	if (!w || !known)
		return 0;
	struct flow_state *draft = &w->draft.state;
	w->record.path_reason = known->path_len ? CHANGE : NEW;
	w->record.previous_hop_count = known->path_len;
	w->record.previous_hole_at = known->hole_at;
	draft->hole_at = w->hole_at;
	for (int index = 0; index < MAX_HOPS; index++)
		w->record.hops[index].previous_step = step_of(known, index);

	w->recalled = 0;
	for (int index = 0; index < MAX_HOPS && index < w->hop_count; index++) {
		draft->ports[index] = w->hops[index].ports;
		draft->hops[index].node = w->hops[index].node;
		draft->hops[index].latency = recall(w, known, w->hops[index].node);
	}
	volatile __u32 *remembered = &draft->remembered;
	*remembered = draft->path_len = w->hop_count;
	for (int index = 0; index < MAX_REMEMBERED && index < known->remembered && *remembered < MAX_REMEMBERED; index++)
		if (!(w->recalled >> index & 1) && known->hops[index].latency != UNKNOWN)
			draft->hops[within((*remembered)++, MAX_REMEMBERED)] = known->hops[index];
	return 0;
}

__noinline int draft_hop_latency(struct workspace *w, __u32 index, int refresh)
{
	if (!w)
		return 0;
	__u64 at = within(index, MAX_HOPS);
	struct known_hop *known = &w->draft.state.hops[at];
	struct reading reading = compare(known->latency, w->hops[at].latency, settings.hop_latency, refresh);
	w->record.hops[at].step = step_of(&w->draft.state, at);
	w->record.hops[at].latency = reading;
	if (reading.reason) {
		known->latency = reading.value;
		w->event_count++;
	}
	return 0;
}

static __always_inline bool is_same_path(const struct workspace *w, const struct flow_state *known)
{
	for (int index = 0; index < MAX_HOPS && index < w->hop_count; index++)
		if (!is_same_step(known, index, &w->hops[index]))
			return false;
	return known->path_len == w->hop_count && known->hole_at == w->hole_at;
}

// Sends up what the report changes. A flow whose events were lost stays as it was, so its next report finds
// them again. Returns whether the ring took them.
__noinline int export_flow(struct workspace *w, struct flow_state *known, int is_admitted)
{
	if (!w || !known)
		return false;
	struct flow_state *draft = &w->draft.state;
	struct flow_record *record = &w->record;
	int refresh = is_refresh_due(known->refreshed, w->now);
	*draft = *known;
	begin_record(w, w->now, w->hop_count);
	record->is_admitted = is_admitted;
	record->hole_at = w->hole_at;
	if (refresh) {
		draft->refreshed = w->now;
		record->path_reason = REFRESH;
	}
	if (!is_same_path(w, known))
		draft_new_path(w, known);

	__u64 sum = 0;
	for (int index = 0; index < MAX_HOPS && index < w->hop_count; index++) {
		draft_hop_latency(w, index, refresh);
		sum = add_latency(sum, w->hops[index].latency);
	}
	record->latency = total_of(w, sum);
	record->previous_latency = known->latency;
	if (is_total_news(known->latency, record->latency))
		record->latency_reason = known->latency == UNKNOWN_TOTAL ? NEW : CHANGE;
	else if (refresh && record->latency != UNKNOWN_TOTAL)
		record->latency_reason = REFRESH;
	if (record->latency_reason)
		draft->latency = record->latency;
	w->event_count += !!record->path_reason + !!record->latency_reason;

	if (!w->event_count && settings.filters)
		return true;
	if (!send_record(w))
		return false;
	*known = *draft;
	return true;
}

static __always_inline void update_known_flow(struct workspace *w, struct flow_state *known)
{
	// Expiry must not depend on when user space asks.
	if (has_passed(settings.expiry, known->last_seen, w->now)) {
		if (!send_expiry(w, known))
			return;
		start_afresh(known, w->now);
	}
	known->last_seen = w->now;
	// Once the longer path has missed a whole refresh, the shorter one is all that there is.
	if (!may_lack_hops(w) || has_passed(2 * settings.refresh, known->refreshed, w->now) || !is_part_of_path(w, known))
		export_flow(w, known, false);
}

// Returns false if another processor has the flow.
__noinline int try_to_update_flow(void)
{
	struct workspace *w = workspace(FOR_PACKETS);
	if (!w)
		return true;
	struct flow_entry *entry = bpf_map_lookup_elem(&flows, &w->flow);
	if (entry) {
		if (!try_lock(&entry->lock))
			return false;
		read_exact_time(w);
		update_known_flow(w, &entry->state);
		unlock(&entry->lock);
		return true;
	}

	read_exact_time(w);
	w->draft.lock = 1;
	start_afresh(&w->draft.state, w->now);
	long error = bpf_map_update_elem(&flows, &w->flow, &w->draft, BPF_NOEXIST);
	entry = bpf_map_lookup_elem(&flows, &w->flow);
	if (!entry)
		w->counters.flows_untracked++;
	else if (error)
		return false;
	else if (export_flow(w, &entry->state, true))
		unlock(&entry->lock);
	else // User space has not heard of the flow, and so would never have it expire.
		bpf_map_delete_elem(&flows, &w->flow);
	return true;
}

__noinline int update_flow(struct workspace *w)
{
	for (int attempt = 0; w && attempt < LOCK_ATTEMPTS; attempt++)
		if (try_to_update_flow())
			return 0;
	if (w)
		w->counters.updates_contended++;
	return 0;
}

static __always_inline void observe_flow(struct workspace *w)
{
	struct flow_key key = w->flow;
	struct flow_entry *entry = settings.filters ? bpf_map_lookup_elem(&flows, &key) : NULL;
	if (likely(entry && is_flow_quiet(w, &entry->state)))
		entry->state.last_seen = w->now;
	else
		update_flow(w);
}

// See struct question.
__noinline int ask_about_flow(struct workspace *w, struct question *question)
{
	if (!w || !question)
		return 0;
	struct flow_key key = w->flow = question->flow;
	struct flow_entry *entry = bpf_map_lookup_elem(&flows, &key);
	if (!entry) {
		question->time = 0;
		return 0;
	}
	if (!try_lock(&entry->lock))
		return 0;
	question->time = entry->state.last_seen + settings.expiry;
	if (w->now < question->time || !send_expiry(w, &entry->state)) {
		unlock(&entry->lock);
		return 0;
	}
	// Still locked, so that a processor that has just found the entry looks again.
	bpf_map_delete_elem(&flows, &key);
	question->time = 0;
	return 0;
}
