// What keeps reports few: times at which they are due, and counts that start again about once a second.

// The register holds when the next report is due. A time further off than one period is from before the clock's wrap.
#define TAKE_IF_DUE(next) {                       \
        if (value <= clock.now || value > next) { \
            value = next;                         \
            result = 1;                           \
        } else {                                  \
            result = 0;                           \
        }                                         \
    }

#define SWAP_IF_OTHER(latest) { \
        if (value != latest) {  \
            result = 1;         \
        } else {                \
            result = 0;         \
        }                       \
        value = latest;         \
    }

// A window is 16,384 ticks. A register has its window's number in the top byte, and its count in the rest.
struct clock_t {
    bit<32> now;
    bit<32> first_count;
    bit<32> last_count;
}

#define IS_OF_ANOTHER_WINDOW (value < clock.first_count || value > clock.last_count)
// The result's count is that of the packets before this one.
#define COUNT_IN_WINDOW {              \
        if (IS_OF_ANOTHER_WINDOW) {    \
            value = clock.first_count; \
        } else {                       \
            value = value + 1;         \
        }                              \
        result = value;                \
    }
// A flow has 16 reports of each kind in a window.
#define WITHIN_BUDGET 0 &&& 0xfffff0

control Window(inout clock_t clock) {
    action shift_clock() { clock.first_count = clock.now << 10; }
    action bound_window() {
        clock.last_count = clock.first_count | 0x00ffffff;
        clock.first_count = clock.first_count & 0xff000000;
    }
    apply {
        shift_clock();
        bound_window();
    }
}

// Says whether the digest of a flow is news. A flow that changes more often than its budget allows falls silent, and is
// reported with its first packet of a later window, so that its last change is not lost.
control Changes(in bit<16> place, in bit<32> summary, in clock_t clock, out bit<1> is_news) {
    bit<1> has_changed;
    REGISTER(digests, bit<16>, 65536);
    CHECK(swap_digest, digests, bit<16>, SWAP_IF_OTHER(summary))
    action compare_digest() { RUN(swap_digest, place, has_changed); }

    bit<32> changes;
    REGISTER(change_counts, bit<16>, 65536);
    UPDATE(add_change, change_counts, bit<16>, COUNT_IN_WINDOW)
    UPDATE(take_old_count, change_counts, bit<16>, {
        result = 0;
        if (IS_OF_ANOTHER_WINDOW) {
            result = value;
            value = 0;
        }
    })
    action count_change() { RUN(add_change, place, changes); }
    action recall_changes() { RUN(take_old_count, place, changes); }
    table spend_budget {
        key = { has_changed : exact; }
        actions = { count_change; recall_changes; }
        const entries = {
            1: count_change;
            0: recall_changes;
        }
        size = 2;
    }

    action judge(bit<1> verdict) { is_news = verdict; }
    table judge_change {
        key = {
            has_changed : ternary;
            changes[23:0] : ternary @name("changes");
        }
        actions = { judge; }
        const entries = {
            (1, WITHIN_BUDGET): judge(1);
            (1, _): judge(0);
            (0, WITHIN_BUDGET): judge(0);
        }
        const default_action = judge(1);
        size = 3;
    }

    apply {
        compare_digest();
        spend_budget.apply();
        judge_change.apply();
    }
}
