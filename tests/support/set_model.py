"""Path sets as in docs/internals/algorithms.md, done the slow way, for INT stacks and up to 64 members."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import pairwise

MS, SECOND = 10**6, 10**9
QUICK, CALM, ROUND = 300 * MS, 30 * SECOND, 250 * MS


def columns(path, prefix=""):
    return {f"{prefix}path": [node for node, _ in path], f"{prefix}egress_ports": [port for _, port in path]}


def ends(path):
    return path[0][0], path[-1][0]


def links(path):
    return [(node, port, following) for (node, port), (following, _) in pairwise(path)]


def fork_of(old, new):
    """The last node before the paths part, and the way by which each leaves it."""
    shared = next(
        (at for at, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), min(len(old), len(new))
    )
    is_same_node = shared < min(len(old), len(new)) and old[shared][0] == new[shared][0]
    at = shared if is_same_node else max(shared - 1, 0)
    return old[at][0], [(path[at], [node for node, _ in path[at + 1 : at + 2]]) for path in (old, new)]


@dataclass
class Fork:
    spreads: bool = False
    longest: int = 0
    instant: int = 0
    exit: tuple = ()
    unrest: int = 0
    exits: list = field(default_factory=list)
    scatter: int = 0
    lone_moves: int = 0
    loners: set = field(default_factory=set)


class Spreading:
    """Tells spread flows from rerouted ones."""

    def __init__(self):
        self.moves, self.forks = defaultdict(list), defaultdict(Fork)

    @staticmethod
    def points(moves):
        points, paths = 0, {moves[0]["old"]}
        for before, move in pairwise(moves):
            if move["run"] <= 2 and before["run"] > 4:
                points = max(0, points - 1)
                continue
            paths |= {move["old"]} if move["run"] > 2 else set()
            is_quick, has_same_ends = (
                move["time"] - before["time"] < QUICK,
                ends(move["old"]) == ends(move["new"]),
            )
            is_restless = move["run"] <= 2 and (is_quick or move["new"] != before["old"])
            gain = (
                2
                if is_restless or has_same_ends and len(paths) >= 5
                else 1
                if has_same_ends and is_quick
                else -4
            )
            points = max(0, points + gain)
        return points

    def is_spread(self, flow, old, new, run, since, time):
        moves = self.moves[flow]
        if moves and time - moves[-1]["time"] >= CALM:
            moves.clear()
        before = moves[-1] if moves else None
        moves.append({"old": old, "new": new, "run": run, "time": time})
        (node, exits), has_same_ends = fork_of(old, new), ends(old) == ends(new)
        is_usual = sum(fork.spreads for fork in self.forks.values()) >= 2 and has_same_ends and run <= 2
        fork, is_shown = self.forks[node], self.points(moves) >= 14
        recent = before if before and time - before["time"] < 10_000 * MS else None
        if not fork.spreads and has_same_ends and not recent and run > 4:
            fork.lone_moves = max(0, fork.lone_moves - 1)
        elif not fork.spreads and has_same_ends:
            gap = time - fork.instant
            if gap >= CALM:
                fork = self.forks[node] = Fork()
            fork.exits += [way for way in exits if way not in fork.exits]
            fork.scatter += bool(recent) and max(run, recent["run"]) <= 2 and recent["old"] != new
            if recent:
                fork.lone_moves = max(
                    0, fork.lone_moves + (-2 if since <= fork.instant else -1 if gap < 100 * MS else 1)
                )
                fork.loners = fork.loners | {flow} if fork.lone_moves else set()
            if since > fork.instant or len(fork.exits) == 2 and exits[0] == fork.exit:
                fork.unrest = max(0, fork.unrest + (gap if gap < QUICK else -2 * QUICK))
                fork.instant, fork.exit, fork.longest = (
                    time,
                    exits[1],
                    max(run, fork.longest * (fork.unrest + fork.lone_moves > 0)),
                )
            is_shown |= fork.unrest >= 1500 * MS or fork.scatter >= 8 and len(fork.exits) >= 4
            is_shown |= fork.lone_moves >= 12 and len(fork.loners) >= 4
        if is_shown or is_usual:
            fork.spreads, fork.longest = (
                True,
                max(fork.longest, run, before["run"] if before and not is_usual else 0),
            )
        is_spread = fork.spreads and run <= 2 * (fork.longest + 2)
        if is_spread:
            moves.clear()
        return is_spread


@dataclass
class Member:
    usual: list
    reports: int = 0
    arrivals: int = 0
    last_seen: int = 0
    latencies: list = field(default_factory=list)
    is_live: bool = True


@dataclass
class PathSet:
    created: int
    refreshed: int
    members: dict = field(default_factory=dict)
    longest: int = 1
    busy_rounds: int = 0
    sent: int | None = None
    shown: list | None = None
    last_seen: int = 0
    is_unsent: bool = False
    is_urgent: bool = False
    # Of this round.
    seen: set = field(default_factory=set)
    users: set = field(default_factory=set)
    draws: Counter = field(default_factory=Counter)

    def live(self):
        return {path: member for path, member in self.members.items() if member.is_live}


@dataclass
class SpreadFlow:
    """`own` holds the latencies that were exported for it, by node and port."""

    key: tuple
    path: tuple
    own: dict
    at: tuple = ()
    run: int = 0
    moves: int = 0
    used: set = field(default_factory=set)


class Sets:
    """A set is named by its end nodes. It leaves out flows that settle, or that keep to a part of their set."""

    def __init__(self, rules, emit, is_crossed):
        self.rules, self.emit, self.is_crossed = rules, emit, is_crossed
        self.spreading, self.flows, self.sets = Spreading(), {}, {}
        self.round, self.silences, self.dead, self.returns = 0, {}, {}, defaultdict(list)

    def join(self, time, flow, previous, hops, last_latency):
        path = tuple((hop.node, hop.port) for hop in hops)
        self.flows[flow] = SpreadFlow(ends(path), path, {path[-1]: last_latency or hops[-1].latency})
        self.sets.setdefault(ends(path), PathSet(time, time))
        self.emit_path(time, flow, "change", **columns(previous, "previous_"))

    def emit_path(self, time, flow, reason, **more):
        spread = self.flows.pop(flow) if reason == "expired" else self.flows[flow]
        self.emit(
            time, "flow_path", reason, flow=flow.fields(), **columns(spread.path), path_set=spread.key, **more
        )

    def emit_latency(self, time, flow, reason, hops, at, **previous):
        hop = hops[at or 0]
        place = {} if at is None else {"node_id": hop.node, "egress_port": hop.port, "hop": at}
        value = sum(hop.latency for hop in hops) if at is None else hop.latency
        kind = "flow_latency" if at is None else "hop_latency"
        self.emit(time, kind, reason, flow=flow.fields(), **place, value=value, **previous)

    def observe(self, time, flow, hops, refresh):
        spread, path = self.flows[flow], tuple((hop.node, hop.port) for hop in hops)
        if refresh:
            spread.path = path
            if spread.moves:
                self.emit_path(time, flow, "refresh")
            for at in (None, len(hops) - 1):
                self.emit_latency(time, flow, "refresh", hops, at)
        shared, way = self.sets[spread.key], (*path[:-1], (path[-1][0], None))
        member = shared.members.setdefault(way, Member([hop.latency for hop in hops]))
        shared.is_urgent |= not member.is_live
        member.is_live, member.reports, member.last_seen, shared.last_seen = (
            True,
            member.reports + 1,
            time,
            time,
        )
        member.latencies.append(sum(hop.latency for hop in hops))
        shared.seen.add(way)
        spread.used.add(way)
        self.compare(time, flow, hops, member)
        if refresh:
            spread.own[path[-1]] = hops[-1].latency

        if path == spread.at:
            spread.run += 1
            if spread.run > shared.longest and spread.run % shared.longest == 0:
                shared.draws["stays"] += 1
                shared.users |= spread.used
            return
        shared.longest = max(shared.longest, min(spread.run, 2 * shared.longest))
        spread.at, spread.run, spread.moves, member.arrivals = path, 1, spread.moves + 1, member.arrivals + 1
        shared.draws["moves"] += 1
        shared.users |= {"all"} if spread.moves < 8 else spread.used

    def compare(self, time, flow, hops, member):
        own = self.flows[flow].own
        before = [own.get((hop.node, hop.port), usual) for hop, usual in zip(hops, member.usual, strict=True)]
        has_sum_changed = self.is_crossed("flow_latency", sum(before), sum(hop.latency for hop in hops))
        if has_sum_changed:
            self.emit_latency(time, flow, "change", hops, None, previous=sum(before))
        for at, hop in enumerate(hops):
            if has_changed := self.is_crossed("hop_latency", before[at], hop.latency):
                self.emit_latency(time, flow, "change", hops, at, previous=before[at])
                member.usual[at] = min(member.usual[at], hop.latency)
            if has_changed or has_sum_changed:
                own[hop.node, hop.port] = hop.latency

    def pass_time(self, now, is_last=False):
        if now - self.round >= ROUND:
            end, self.round = self.round + ROUND, now - now % ROUND
            self.judge_links(end)
            self.send_sets()
        if is_last:
            for shared in self.sets.values():
                shared.is_urgent |= shared.is_unsent or bool(shared.seen)
            self.send_sets()

    def judge_links(self, end):
        seen, sources, missed = {}, {}, Counter()
        for shared in (shared for shared in self.sets.values() if shared.seen):
            for way, member in shared.live().items():
                if self.dead.keys() & links(way):
                    shared.is_urgent = True
                    if way not in shared.seen:
                        member.is_live, member.arrivals = False, member.arrivals // 2
            live = shared.live()
            draws = (shared.draws["moves"] + shared.draws["stays"] * (len(live) <= 2)) * (
                shared.busy_rounds >= 4
            )
            for way, member in live.items():
                for link in links(way):
                    if way in shared.seen:
                        seen[link] = max(seen.get(link, 0), member.last_seen)
                    elif draws and shared.users & {way, "all"}:
                        sources[link] = way[0][0]
                        missed[link] += draws * member.arrivals / sum(it.arrivals for it in live.values())
            shared.busy_rounds += shared.draws["moves"] > 0
            shared.is_unsent, shared.seen, shared.users, shared.draws = True, set(), set(), Counter()

        for link, time in seen.items():
            _, evidence = self.silences.get(link, (0, []))
            if link not in self.dead or time - self.dead[link]["last_seen"] < 3 * SECOND:
                self.returns[link[0]].append((link, sum(evidence)))
            if link in self.dead:
                self.emit(time, "dead_link", "end", **self.dead.pop(link))
            self.silences[link] = (time, [])
        for link in missed.keys() - seen.keys():
            self.silences[link][1].append(missed[link])
        paths = [links(way) for shared in self.sets.values() for way in shared.live()]
        place = {link: at for path in paths for at, link in enumerate(path)}
        for link in sorted(missed, key=lambda link: (-self.evidence(link)[0], place[link], link)):
            evidence, last_seen = self.evidence(link)
            adapts = evidence >= 21 and (self.adapts(link[0]) or self.adapts(sources[link]))
            if evidence >= 21 and len(self.silences[link][1]) >= (20 if adapts else 4):
                others = sorted(
                    {other for path in paths if link in path for other in path} - {link, *self.dead}
                )
                names = ("node_id", "egress_port", "next_node_id")
                suspects = [
                    dict(zip(names, other, strict=True))
                    for other in others
                    if self.evidence(other)[0] >= evidence - 7
                ]
                self.dead[link] = dict(zip(names, link, strict=True), last_seen=last_seen)
                self.dead[link] |= {"suspects": suspects} if suspects else {}
                self.emit(end, "dead_link", "start", **self.dead[link])
                for other in others:
                    self.silences[other][1].clear()

    def adapts(self, node):
        points, last = 0, None
        for link, missed in self.returns[node]:
            if missed < 6:
                points = max(0, points - 2)
                continue
            if last and last[0] != link:
                points += 400 if min(missed, last[1]) >= 14 else 100
            if points >= 400:
                return True
            last = link, missed
        return False

    def evidence(self, link):
        last_seen, missed = self.silences[link]
        for other, (other_seen, other_missed) in self.silences.items():
            is_way_back = (other[2], other[0]) == (link[0], link[2]) and abs(
                other_seen - last_seen
            ) < 5 * SECOND
            if is_way_back and min(sum(missed), sum(other_missed)) > 3.5:
                return sum(missed) + sum(other_missed) - 3.5, max(last_seen, other_seen)
        return sum(missed), last_seen

    def send_sets(self):
        now, period = self.round, self.rules["refresh"]
        for key, shared in self.sets.items():
            wait = SECOND if shared.sent is None else 4 * max(SECOND, abs(shared.sent - shared.created))
            is_due = shared.is_unsent and abs(now - (shared.sent or shared.created)) >= min(wait, period)
            if not (is_due or shared.is_urgent):
                continue
            live, refresh = sorted(shared.live().items()), now - shared.refreshed >= period
            ways = [way for way, _ in live]
            reason = "new" if shared.shown is None else "change" if ways != shared.shown else "refresh"
            if reason != "refresh" or refresh:
                members = [
                    columns(way) | {"reports": it.reports, "latency": sum(it.latencies) // len(it.latencies)}
                    for way, it in live
                ]
                self.emit(shared.last_seen, "path_set", reason, path_set=key, members=members)
            shared.sent, shared.shown, shared.is_unsent, shared.is_urgent = now, ways, False, False
            if refresh:
                is_ample = sum(it.arrivals for _, it in live) >= 256 * len(live)
                shared.refreshed, shared.longest = now, shared.longest - shared.longest // 16
                for it in shared.members.values():
                    it.latencies = [sum(it.latencies) // len(it.latencies)]
                    it.reports, it.arrivals = it.reports >> is_ample, it.arrivals >> is_ample
                    it.is_live &= it.reports > 0
