"""Detection as in docs/reference/events.md, done the slow way: every report, every key, no filtering."""

from dataclasses import dataclass, field

from set_model import Sets, columns


@dataclass
class Episode:
    started: int
    last_seen: int
    peak: int = 0
    flows: list = field(default_factory=list)


class Model:
    def __init__(self, rules):
        self.rules = rules
        self.events = []
        self.exported = {}
        self.refreshed = {}
        self.last_seen = {}
        self.episodes = {}
        self.newest = {}
        self.newest_sent = {}
        self.runs = {}
        self.sets = Sets(rules, self.emit, self.is_crossed)

    def observe(self, time, flow, hops, has_congestion, sent=None):
        """`sent` is the report's sender, and the timestamp and sequence number in its header."""
        self.pass_time(time)
        for hop in hops:
            link = {"node_id": hop.node, "egress_port": hop.port}
            queue = link | {"queue_id": hop.queue}
            values = {
                "queue_occupancy": hop.occupancy,
                "queue_congestion": hop.congestion if has_congestion else None,
            }
            key = tuple(queue.items())
            is_late = hop.occupancy is not None and (
                self.is_late(key, time, hop.clock)
                or (not hop.clock and self.is_late_from_sender(key, time, sent))
            )
            is_void = is_late and (hop.occupancy <= self.rules["congestion_low"]) == (key in self.episodes)
            if not is_void:
                self.measure_port(time, queue, values)
            self.measure_port(time, link, {"link_utilization": hop.utilization})
            if hop.occupancy is not None and not is_void:
                if not is_late and (key in self.episodes or hop.occupancy >= self.rules["congestion_high"]):
                    self.newest[key] = (time, hop.clock)
                    if sent and not hop.clock:
                        self.newest_sent[key, sent[0]] = (time, *sent[1:])
                self.follow_congestion(time, key, hop.occupancy, flow)

        since, self.last_seen[flow] = self.last_seen.get(flow), time
        refresh, path = self.take_refresh(flow, time), tuple((hop.node, hop.port) for hop in hops)
        previous = self.exported.get(("flow_path", flow))
        has_moved = flow not in self.sets.flows and previous not in (None, path)
        if has_moved and self.sets.spreading.is_spread(flow, previous, path, self.runs[flow], since, time):
            last_latency = self.exported.get(("hop_latency", flow, path[-1][0]))
            self.sets.join(time, flow, previous, hops, last_latency)
        if flow in self.sets.flows:
            return self.sets.observe(time, flow, hops, refresh)

        self.runs[flow] = self.runs[flow] + 1 if path == previous else 1
        identity = {"flow": flow.fields()}
        self.measure_path(time, flow, path, refresh)
        latencies = [hop.latency for hop in hops]
        self.measure(
            time, "flow_latency", (flow,), identity, None if None in latencies else sum(latencies), refresh
        )
        for at, hop in enumerate(hops):
            place = {"node_id": hop.node, "hop": at}
            self.measure(time, "hop_latency", (flow, hop.node), identity | place, hop.latency, refresh)

    def is_late(self, queue, time, clock):
        if queue not in self.newest:
            return False
        newest_time, newest_clock = self.newest[queue]
        if clock and newest_clock and clock != newest_clock:
            return (newest_clock - clock) % 2**32 < 2**30 and abs(time - newest_time) < 2 * 10**9
        return 0 < newest_time - time < 10**9

    def is_late_from_sender(self, queue, time, sent):
        if not sent or (queue, sent[0]) not in self.newest_sent:
            return False
        _, clock, sequence = sent
        newest_time, newest_clock, newest_sequence = self.newest_sent[queue, sent[0]]
        if abs(time - newest_time) >= 2 * 10**9:
            return False
        if clock and newest_clock and clock != newest_clock:
            return (newest_clock - clock) % 2**32 < 2**30
        return 0 < newest_sequence - sequence < 2**16

    def pass_time(self, now, is_last=False):
        self.sets.pass_time(now, is_last)
        for flow, seen in list(self.last_seen.items()):
            if now - seen >= self.rules["expiry"]:
                path, end = self.exported["flow_path", flow], seen + self.rules["expiry"]
                if flow in self.sets.flows:
                    self.sets.emit_path(end, flow, "expired")
                else:
                    self.emit(end, "flow_path", "expired", flow=flow.fields(), **columns(path))
                del self.last_seen[flow], self.refreshed[flow]
                self.exported = {key: value for key, value in self.exported.items() if key[1] != flow}
        for queue, episode in list(self.episodes.items()):
            if now - episode.last_seen >= self.rules["congestion_silence"]:
                self.emit_episode(episode.last_seen + self.rules["congestion_silence"], "end", queue)

    def take_refresh(self, key, time):
        is_due = key not in self.refreshed or time - self.refreshed[key] >= self.rules["refresh"]
        if is_due:
            self.refreshed[key] = time
        return is_due

    def measure_port(self, time, identity, values):
        if any(value is not None for value in values.values()):
            key = tuple(identity.items())
            refresh = self.take_refresh(key, time)
            for metric, value in values.items():
                self.measure(time, metric, (key,), identity, value, refresh)

    def measure(self, time, metric, key, identity, value, refresh):
        if value is None:
            return
        previous = self.exported.get((metric, *key))
        if previous is None:
            self.emit(time, metric, "new", **identity, value=value)
        elif self.is_crossed(metric, previous, value):
            self.emit(time, metric, "change", **identity, value=value, previous=previous)
        elif refresh:
            self.emit(time, metric, "refresh", **identity, value=value, previous=previous)
        else:
            return
        self.exported[(metric, *key)] = value

    def is_crossed(self, metric, previous, value):
        width = self.rules[metric]
        return (
            value // width != previous // width
            if self.rules["mode"] == "interval"
            else abs(value - previous) > width
        )

    def measure_path(self, time, flow, path, refresh):
        previous = self.exported.get(("flow_path", flow))
        self.exported["flow_path", flow] = path
        if previous not in (None, path):
            self.emit(
                time,
                "flow_path",
                "change",
                flow=flow.fields(),
                **columns(path),
                **columns(previous, "previous_"),
            )
        elif refresh:
            self.emit(
                time, "flow_path", "refresh" if previous else "new", flow=flow.fields(), **columns(path)
            )

    def follow_congestion(self, time, queue, depth, flow):
        is_start = queue not in self.episodes
        if is_start and depth < self.rules["congestion_high"]:
            return
        episode = self.episodes.setdefault(queue, Episode(time, time))
        episode.last_seen, episode.peak = time, max(episode.peak, depth)
        if depth <= self.rules["congestion_low"]:
            self.emit_episode(time, "end", queue)
        elif flow not in episode.flows and len(episode.flows) < 32:
            episode.flows.append(flow)
        if is_start:
            self.emit_episode(time, "start", queue)

    def emit_episode(self, time, reason, queue):
        episode = self.episodes[queue] if reason == "start" else self.episodes.pop(queue)
        flows, duration = [flow.fields() for flow in episode.flows], episode.last_seen - episode.started
        self.emit(
            time, "congestion", reason, **dict(queue), peak=episode.peak, duration=duration, flows=flows
        )

    def emit(self, time, kind, reason, **fields):
        self.events.append({"time": time, "type": kind, "reason": reason} | fields)
