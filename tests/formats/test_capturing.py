"""However packets were captured, they give the same reports and events, or the capture is named as the cause."""

import gzip
import random
import socket
import subprocess

import pytest
from capturing import (
    MS,
    NFLOG,
    SLL,
    SLL2,
    VERSIONS,
    WRAPPINGS,
    cooked,
    findings,
    fragments,
    nflog,
    outcome,
    probe,
    routers,
    save,
    snapped,
    story,
    timed,
    to_collector,
)
from harness import eventually, replay, require_program, run, run_json
from namespace import Namespace
from packets import Flow, Hop, drop_report, frame, pcap, report
from telemetry import hop, part_2_0, report_0_5, report_2_0, udp_frame, values
from vendors import flow_sample, ifa_packet, ifa_record, ipfix, mirrored_drop, packet_of, sflow

UDP_SEGMENT = 103


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    return {
        version: outcome(save(folder / version, timed(to_collector(story(version))))) for version in VERSIONS
    }


def wireshark(capture, *fields):
    command = [require_program("tshark"), "-r", capture, "-T", "fields", "-E", "occurrence=l"]
    result = subprocess.run(
        [*command, *(f"-e{field}" for field in fields)], capture_output=True, text=True, check=True
    )
    return [line.split("\t") for line in result.stdout.splitlines()]


def test_mirrors_and_taps_are_opened_as_wireshark_opens_them(tmp_path):
    names = [name for name in WRAPPINGS for _ in VERSIONS]
    payloads = [
        report(Flow(src_port=at), [Hop(1), Hop(at + 2)], VERSIONS[at % 3]) for at in range(len(names))
    ]
    frames = [frame(payload, f"203.0.113.{at}", 7001) for at, payload in enumerate(payloads)]
    wrapped = save(
        tmp_path / "wrapped", timed(WRAPPINGS[name](data) for name, data in zip(names, frames, strict=True))
    )
    assert wireshark(wrapped, "ip.src", "udp.payload") == [
        [f"203.0.113.{at}", payload.hex()] for at, payload in enumerate(payloads)
    ]
    plain = save(tmp_path / "plain", timed(frames))
    assert outcome(wrapped) == outcome(plain)
    assert run_json("decode", wrapped, "--report-port", 7001) == run_json("decode", plain)
    senders = [line for line in run_json("doctor", wrapped) if line["type"] == "sender"]
    assert all(sender["wrapped_in"][0] in name for sender, name in zip(senders, names, strict=True))


def test_data_packets_in_a_mirror_keep_their_own_flow(tmp_path):
    packets = [probe(routers(1, 2 + at // 3)) for at in range(3)] + [
        payload[16:] for payload in story("1.0", 6)
    ]
    expected = outcome(save(tmp_path / "plain", timed(packets)))
    for name in ("VXLAN", "ERSPAN III"):
        assert outcome(save(tmp_path / "wrapped", timed(map(WRAPPINGS[name], packets)))) == expected


@pytest.mark.parametrize("order", "<>")
def test_netfilters_log_is_read(tmp_path, clean, order):
    frames = timed(nflog(data, order) for data in to_collector(story("0.5")))
    assert outcome(save(tmp_path / "in", frames, link_type=NFLOG, order=order)) == clean["0.5"]


def test_a_routers_modified_pcap_is_read_from_a_pipe(tmp_path):
    plain = save(tmp_path / "plain", timed(to_collector(story("2.0"))))
    modified = subprocess.run(
        [require_program("editcap"), "-F", "modpcap", plain, "-"], capture_output=True, check=True
    )
    (tmp_path / "modified").write_bytes(modified.stdout)
    with (tmp_path / "modified").open() as pipe:
        assert run_json("decode", "-", stdin=pipe) == run_json("decode", plain)


def test_what_is_not_read_is_named(tmp_path):
    frames, file = to_collector(story("1.0")), tmp_path / "in"
    for data, words in [
        (frames[0][:12] + b"\x88\xe5" + frames[0][12:], "MACsec"),
        (frames[0][:12] + b"\xab\xcd" + frames[0][12:], "EtherType 0xabcd"),
        (WRAPPINGS["ERSPAN I"](frames[0]).replace(b"\x88\xbe", b"\x12\x34"), "GRE with protocol type 0x1234"),
    ]:
        assert words in findings(save(file, timed([data])))["unknown_header"]
        assert words in run("decode", file).stderr
    other = tmp_path / "other"
    subprocess.run(
        [require_program("editcap"), "-T", "ieee-802-11", save(file, timed(frames)), other], check=True
    )
    assert "105" in findings(other)["unknown_link_type"] and "link type" in run("replay", other).stderr
    other.write_bytes(file.read_bytes().decode("latin-1").encode("utf-16"))
    assert "PowerShell" in run("decode", other, status=2).stderr


@pytest.mark.parametrize(("version", "length"), [("0.5", 96), ("1.0", 140), ("2.0", 68)])
def test_a_snap_length_is_named_and_the_sender_is_not_blamed(tmp_path, version, length):
    (tmp_path / "in").write_bytes(snapped(timed(to_collector(story(version))), length))
    for command in ("decode", "replay"):
        log = run(command, tmp_path / "in").stderr
        assert f"snap length, {length} bytes" in log and "rejected" not in log
    found = findings(tmp_path / "in")
    assert f"{length} bytes" in found["snap_length"] and not {"rejected", "sequence_gaps", "toml"} & set(
        found
    )


def test_a_mirror_that_truncates_is_named(tmp_path):
    frames = timed(WRAPPINGS["ERSPAN II"](data[:140]) for data in to_collector(story("1.0")))
    found = findings(save(tmp_path / "in", frames))
    assert "mirror_truncates" in found and "rejected" not in found


def joined(payloads, most=5):
    """As the kernel does it: all but the last have one length."""
    trains = []
    for payload in payloads:
        train = trains[-1] if trains else []
        if train and len(train) < most and len(train[-1]) == len(train[0]) >= len(payload):
            train.append(payload)
        else:
            trains.append([payload])
    return trains


POSTCARD = udp_frame(b"user's data")
TRAINS = {version: list(story(version)) for version in VERSIONS} | {
    "postcards": [report_0_5(POSTCARD, hop(4, ingress_ts=0), sequence=at) for at in range(12)],
    "2.0 of several reports": [
        report_2_0(*[part_2_0(POSTCARD, hop(4))] * 2, sequence=at) for at in range(12)
    ],
    "2.0 of no length": [report_2_0(part_2_0(POSTCARD, hop(4), length=0), sequence=at) for at in range(12)],
}


@pytest.mark.parametrize("name", TRAINS)
def test_datagrams_that_the_kernel_joined_are_taken_apart(tmp_path, name):
    trains = timed(joined(TRAINS[name]))
    apart = [(time, frame(payload, "2001:db8::20")) for time, train in trains for payload in train]
    together = [(time, cooked(frame(b"".join(train), "2001:db8::20"), SLL)) for time, train in trains]
    assert len(together) < len(apart) / 2
    assert outcome(save(tmp_path / "together", together, link_type=SLL)) == outcome(
        save(tmp_path / "apart", apart)
    )


def test_doctor_does_not_blame_the_network_for_joined_datagrams_that_were_cut_off(tmp_path):
    frames = timed(to_collector(b"".join(train) for train in joined(TRAINS["2.0"])))
    (tmp_path / "in").write_bytes(snapped(frames, 400))
    found = findings(tmp_path / "in")
    assert "400 bytes" in found["snap_length"] and "sequence_gaps" not in found


JOINABLE = {
    **{
        version: lambda at, it=version: report(Flow(), [Hop(1), Hop(2)], it, sequence=at)
        for version in VERSIONS
    },
    "sFlow": lambda at: sflow(flow_sample(packet_of(Flow(), b"")), sequence=at, uptime=1000),
    "IFA": lambda at: ipfix(ifa_record(Flow(), [Hop(1), Hop(2)]), sequence=at),
    "Mirror-on-Drop": lambda at: mirrored_drop(packet_of(Flow()), ingress=16, sequence=at),
}


def counts_of_snapped(path, kind, trains, length):
    frames = timed(frame(b"".join(map(JOINABLE[kind], train))) for train in trains)
    path.write_bytes(snapped(frames, length))
    return replay(path, "--report-port", 54321)[1]["reporter"]


@pytest.mark.parametrize("length", [140, 230, 400])
@pytest.mark.parametrize("kind", JOINABLE)
def test_reports_that_a_snap_length_cuts_off_joined_datagrams_are_no_loss(tmp_path, kind, length):
    trains = [range(at, at + 5) for at in range(1, 31, 5)]
    ledger = counts_of_snapped(tmp_path / "in", kind, [*trains, [31]], length)
    assert ledger["reports_lost_upstream"] == 0
    assert 0 < ledger["reports_cut_off"] + ledger["reports_cut_or_lost"] <= 24


@pytest.mark.parametrize(
    ("kind", "size", "length"),
    [
        *((kind, 5, 400) for kind in [*VERSIONS, "sFlow"]),
        *((kind, 1, 140) for kind in [*VERSIONS, "sFlow"]),
    ],
)
def test_real_loss_is_still_counted_under_a_snap_length(tmp_path, kind, size, length):
    trains = [range(at * size, (at + 1) * size) for at in range(1, 30) if at != 20]
    assert counts_of_snapped(tmp_path / "in", kind, trains, length)["reports_lost_upstream"] == size


def test_a_gap_that_a_snap_length_may_explain_is_not_said_to_be_cut_off(tmp_path):
    ledger = counts_of_snapped(tmp_path / "in", "1.0", [[at] for at in range(1, 20, 2)], 120)
    assert (ledger["reports_cut_off"], ledger["reports_cut_or_lost"]) == (0, 9)
    assert (
        "whether 9 missing reports were lost" in run("replay", tmp_path / "in", "--report-port", 54321).stderr
    )


def test_reports_cut_off_before_a_restart_excuse_no_later_loss(tmp_path):
    trains = [range(5_000_000, 5_000_005), *([at] for at in range(1, 30) if at != 20)]
    ledger = counts_of_snapped(tmp_path / "in", "1.0", trains, 400)
    assert ledger["reports_cut_off"] > 0 and ledger["reports_lost_upstream"] == 1


@pytest.mark.parametrize("sender", ["198.51.100.20", "2001:db8::20"])
def test_fragments_are_put_together_in_any_order(tmp_path, sender):
    whole, chance = timed(to_collector(story("2.0"), sender, 7001)), random.Random(1)
    pieces = []
    for number, (time, data) in enumerate(whole):
        some = list(fragments(data, 48, number))
        chance.shuffle(some)
        pieces += [(time, piece) for piece in some]
    expected = outcome(save(tmp_path / "whole", whole))
    assert outcome(save(tmp_path / "pieces", pieces)) == expected
    assert len([row for row in wireshark(tmp_path / "pieces", "udp.length") if row[0]]) == len(whole)
    twice = [(time, cooked(piece, SLL)) for time, piece in pieces for _ in range(2)]
    assert outcome(save(tmp_path / "twice", twice, link_type=SLL)) == expected
    assert "missing_fragments" not in findings(tmp_path / "twice")


def test_fragments_are_put_together_across_files_and_small_steps_back_in_time(tmp_path, clean):
    whole = timed(to_collector(story("2.0")))
    pieces = [(time, piece) for at, (time, data) in enumerate(whole) for piece in fragments(data, 128, at)]
    ring = [save(tmp_path / "early", pieces[:31]), save(tmp_path / "late", pieces[31:])]
    assert outcome(*ring) == outcome(*ring, save(tmp_path / "all", pieces)) == clean["2.0"]
    # Two cores stamp the copies, so each fragment is dated before the copy of the one before it.
    twice = [(time + delay, cooked(piece, SLL)) for time, piece in pieces for delay in (0, 3000)]
    assert outcome(save(tmp_path / "twice", twice, link_type=SLL)) == clean["2.0"]
    assert "missing_fragments" not in findings(tmp_path / "twice")


def test_a_mirror_that_exceeds_the_mtu_is_put_together(tmp_path, clean):
    frames = timed(map(WRAPPINGS["ERSPAN II"], to_collector(story("0.5"))))
    pieces = [(time, piece) for at, (time, data) in enumerate(frames) for piece in fragments(data, 128, at)]
    assert outcome(save(tmp_path / "in", pieces)) == clean["0.5"]


def test_a_filter_by_port_leaves_first_fragments_which_are_read_as_far_as_they_go(tmp_path):
    parts = [part_2_0(POSTCARD, hop(4))] * 6
    datagrams = to_collector(report_2_0(*parts, sequence=at) for at in range(5))
    file = save(tmp_path / "in", timed(next(fragments(data, 400, at)) for at, data in enumerate(datagrams)))
    result = run("decode", file)
    assert len(result.stdout.splitlines()) == 5 * (384 // len(parts[0])) and "filter by host" in result.stderr
    found = findings(file)
    assert "missing_fragments" in found and not {"rejected", "sequence_gaps"} & set(found)


@pytest.mark.parametrize(("link_type", "copies"), [(SLL, 2), (SLL2, 3)])
def test_a_report_seen_on_several_interfaces_counts_once(tmp_path, clean, link_type, copies):
    frames = timed(to_collector(story("1.0")))
    seen = [
        (time + 4000 * at, cooked(data, link_type, at + 2)) for time, data in frames for at in range(copies)
    ]
    file = save(tmp_path / "in", seen, link_type=link_type)
    assert outcome(file) == clean["1.0"]
    assert replay(file)[1]["reporter"]["copies_skipped"] == 30 * (copies - 1)


@pytest.mark.parametrize("link_type", [SLL, SLL2])
def test_a_report_that_a_nat_sends_on_counts_once_and_one_from_each_of_two_switches_twice(
    tmp_path, link_type
):
    def decoded(outgoing):
        seen = [
            (
                time + 9000 * at,
                cooked(frame(payload, f"198.51.100.{at}"), link_type, at + 2, outgoing and at == 1),
            )
            for time, payload in timed(story("0.5"))
            for at in range(2)
        ]
        return len(run_json("decode", save(tmp_path / "in", seen, link_type=link_type)))

    assert (decoded(outgoing=True), decoded(outgoing=False)) == (30, 60)


def test_the_same_holds_for_the_interfaces_of_a_pcapng_and_for_two_files(tmp_path, clean):
    frames = timed(to_collector(story("1.0")))
    files = [
        save(tmp_path / str(delay), [(time + delay, data) for time, data in frames]) for delay in (0, 9000)
    ]
    subprocess.run([require_program("mergecap"), "-I", "none", "-w", tmp_path / "both", *files], check=True)
    assert outcome(tmp_path / "both") == outcome(*files) == clean["1.0"]


@pytest.mark.parametrize(
    ("link_type", "step", "copies"),
    [(SLL, 5 * MS, 1), (SLL, 5 * MS, 2), (SLL2, 1000, 1), (SLL2, 9000, 2), (1, 1000, 1)],
)
def test_equal_reports_that_were_sent_twice_count_twice(tmp_path, link_type, step, copies):
    drop = frame(drop_report(Flow(), 5, 1, 0, 80))
    seen = [
        (time + at, drop if link_type == 1 else cooked(drop, link_type, at + 2))
        for time, _ in timed(range(7), step)
        for at in range(copies)
    ]
    assert len(values(replay(save(tmp_path / "in", seen, link_type=link_type))[0], "drop")) == 7


@pytest.mark.parametrize(("link_type", "wait"), [(SLL, 20_000), (SLL2, 20_000), (SLL2, 130 * MS)])
def test_a_probe_seen_before_and_after_a_router_is_one_and_a_reroute_is_still_seen(tmp_path, link_type, wait):
    seen = []
    for time, at in timed(range(12), 50 * MS):
        way = [1, 2 if at < 6 else 5]
        seen.append((time, cooked(probe(routers(*way), hop_limit=62), link_type)))
        seen.append((time + wait, cooked(probe(routers(*way, 3), hop_limit=61), link_type, 3, outgoing=True)))
    events, ledger = replay(save(tmp_path / "in", sorted(seen), link_type=link_type))
    assert values(events, "flow_path", "reason", "path") == [("new", [1, 2, 3]), ("change", [1, 5, 3])]
    assert ledger["reports_decoded"] == 12


def test_data_packets_that_only_look_alike_are_no_copies(tmp_path):
    def packet(port, payload=b""):
        return ifa_packet(Flow("2001:db8::1", "2001:db8::2", src_port=port), [Hop(1), Hop(2)], payload)

    burst = [cooked(packet(4000, b"%8d" % at), SLL) for at in range(8)]
    flows = [cooked(packet(4000 + at), SLL2, interface=2 + at % 2) for at in range(8)]
    for link_type, frames in [(SLL, burst), (SLL2, flows)]:
        assert len(run_json("decode", save(tmp_path / "in", timed(frames, 50_000), link_type=link_type))) == 8


@pytest.mark.parametrize("onward", [[], [9]], ids=["host", "router"])
def test_a_flow_that_moves_to_a_longer_path_and_another_interface_loses_no_packet(tmp_path, onward):
    flow, seen = Flow("2001:db8::1", "2001:db8::2"), []
    ways = [[1, 2], [1, 3, 4]]
    for time, at in timed(range(30)):
        hops, payload = [Hop(node) for node in ways[at // 20]], b"%16d" % at
        seen.append((time, cooked(ifa_packet(flow, hops, payload), SLL2, 2 + at // 20)))
        for node in onward:
            seen.append((time + MS, cooked(ifa_packet(flow, [*hops, Hop(node)], payload), SLL2, 7, True)))
    events, ledger = replay(save(tmp_path / "in", seen, link_type=SLL2))
    assert values(events, "flow_path", "path") == [(way + onward,) for way in ways]
    assert ledger["reports_decoded"] == 30


def test_the_files_of_a_ring_are_read_in_the_order_of_time_however_they_are_joined(tmp_path, clean):
    frames = timed(to_collector(story("2.0")))
    ring = [save(tmp_path / f"ring{at}", frames[at : at + 10]) for at in (10, 20, 0)]
    assert outcome(*ring, save(tmp_path / "empty", [])) == clean["2.0"]
    flags = [word for file in ring for word in ("--from", file)]
    assert len(run_json("events", *flags, "--type", "flow_path")) == 6
    assert "sequence_gaps" not in findings(*ring)
    subprocess.run([require_program("mergecap"), "-a", "-w", tmp_path / "appended", *ring], check=True)
    subprocess.run([require_program("editcap"), ring[1], tmp_path / "ng"], check=True)
    mixed = ring[2].read_bytes() + (tmp_path / "ng").read_bytes() + pcap(frames[10:20], order=">")
    (tmp_path / "mixed").write_bytes(mixed)
    (tmp_path / "zipped").write_bytes(b"".join(gzip.compress(file.read_bytes()) for file in ring))
    for name in ("appended", "mixed", "zipped"):
        assert outcome(tmp_path / name) == clean["2.0"]


def test_a_long_file_is_sorted_too(tmp_path):
    frames = timed([data + bytes(9000) for data in to_collector(story("1.0", 900))], MS)
    events, ledger = replay(save(tmp_path / "in", frames[600:] + frames[:600]))
    assert values(events, "flow_path", "reason") == [("new",)] * 3 + [("change",)] * 3
    assert (ledger["reports_decoded"], ledger["reporter"]["reports_lost_upstream"]) == (900, 0)


def test_a_short_earlier_part_at_the_end_of_a_long_file_is_found(tmp_path):
    frames = timed([data + bytes(1000) for data in to_collector(story("1.0", 4000))], MS)
    events, _ = replay(save(tmp_path / "in", frames[3:] + frames[:3]))
    assert values(events, "flow_path", "reason") == [("new",)] * 3 + [("change",)] * 3


def test_a_pipe_that_goes_backwards_is_refused_but_a_clock_that_was_set_back_is_followed(tmp_path):
    frames = timed(to_collector(story("1.0")), 100 * MS)
    (tmp_path / "in").write_bytes(pcap(frames[20:]) + pcap(frames[:20]))
    with (tmp_path / "in").open() as pipe:
        result = run("replay", "-", stdin=pipe, status=2)
    assert "time goes backwards" in result.stderr and "flow_path" not in result.stdout
    file = save(
        tmp_path / "in", [(time - 1500 * MS * (at > 19), data) for at, (time, data) in enumerate(frames)]
    )
    with file.open() as pipe:
        for lines in (run_json("decode", file), run_json("decode", "-", stdin=pipe)):
            assert [line["frame"] for line in lines] == list(range(1, 31))


NUMBERED = {
    "sFlow": lambda at: frame(sflow(flow_sample(packet_of(Flow())), sequence=at, uptime=1000)),
    "IFA": lambda at: frame(ipfix(*[ifa_record(Flow(), [Hop(1), Hop(2)])] * 12, sequence=12 * at)),
    "Mirror-on-Drop": lambda at: frame(mirrored_drop(packet_of(Flow()), ingress=16, sequence=at)),
    "mirrored": lambda at: WRAPPINGS["ERSPAN II"](frame(report(Flow(), [Hop(1)], sequence=at))),
    "joined": lambda at: frame(b"".join(report(Flow(), [Hop(1)], sequence=12 * at + it) for it in range(12))),
}


@pytest.mark.parametrize("kind", NUMBERED)
def test_a_clock_that_was_set_back_is_told_from_joined_files_in_every_format(tmp_path, kind):
    def order(frames):
        return list(
            dict.fromkeys(line["frame"] for line in run_json("decode", save(tmp_path / "in", frames)))
        )

    frames = timed(map(NUMBERED[kind], range(6)), 100 * MS)
    assert order([(time - 250 * MS * (at > 2), data) for at, (time, data) in enumerate(frames)]) == [
        *range(1, 7)
    ]
    assert order(frames[3:] + frames[:3]) == [4, 5, 6, 1, 2, 3]


SAME_AS = {
    "clean": ["with-netflow-5", "sll-twice", "ring1 ring2 ring0", "ring-appended", "cat", "erspan-2-reports", "arista-header", "nflog"],
    "times-unfilled": ["times-zero", "times-zero-ingress"],
    "bursts-1.0": ["gro-1.0"],
    "clean-data": ["vxlan-data"],
    "jumbo-ipv4": ["fragments-ipv4"],
}  # fmt: skip


@pytest.fixture
def field(captures):
    return lambda names: [next((captures / "field").glob(f"{name}.pcap*")) for name in names.split()]


@pytest.mark.parametrize("original", SAME_AS)
def test_the_shared_examples_give_the_events_of_their_originals(field, original):
    events, ledger = replay(*field(original))
    for name in SAME_AS[original]:
        other, counts = replay(*field(name))
        assert other == events, name
        assert (
            counts["reports_decoded"],
            counts["reports_rejected"],
            counts["reporter"]["reports_lost_upstream"],
        ) == (ledger["reports_decoded"], 0, 0), name


def test_an_interface_reads_mirrors_and_joined_datagrams_and_counts_each_report_once(start):
    payloads = list(story("2.0", 12))
    with Namespace() as switch, Namespace() as host:
        near, far = switch.join("10.9.0.1", host, "10.9.0.2")
        with host.entered():
            appliance = start("run", "--http", "127.0.0.1:0", "--interface", far, "--time-unit", "ns")
            assert appliance.url
        with switch.entered():
            wire, udp = (
                socket.socket(socket.AF_PACKET, socket.SOCK_RAW),
                socket.socket(type=socket.SOCK_DGRAM),
            )
        with wire, udp:
            wire.bind((near, 0))
            for number, data in enumerate(to_collector(payloads)):
                for piece in fragments(WRAPPINGS["ERSPAN III"](data), 128, number):
                    wire.send(piece)
            # Segmented by the kernel: first to a port that only the interface sees, and then to the socket.
            udp.setsockopt(socket.IPPROTO_UDP, UDP_SEGMENT, len(payloads[0]))
            udp.sendto(b"".join(payloads[:6]), ("10.9.0.2", 7001))
            udp.sendto(b"".join(payloads[6:]), ("10.9.0.2", 54321))
            with host.entered():
                eventually(lambda: appliance.get("/api/v1/ledger")["reports_received"] >= 24, "the reports")
                ledger = appliance.stop()
    assert {it["address"]: it["reports_received"] for it in ledger["senders"]} == {
        "198.51.100.20": 12,
        "10.9.0.1": 12,
    }
    assert ledger["reports_decoded"] == 24 and ledger["reporter"]["reports_lost_upstream"] == 0


def test_copies_are_looked_for_among_the_last_65536_packets_and_256_files_may_overlap(tmp_path):
    first, *others = [cooked(frame(b"%8d" % at), SLL2) for at in range(65_537)]
    again = cooked(frame(b"%8d" % 0), SLL2, interface=3)
    for count, skipped in [(65_534, 1), (65_536, 0)]:
        file = save(tmp_path / "in", timed([first, *others[:count], again], 1), link_type=SLL2)
        ledger = replay(file, "--report-port", 54321)[1]["reporter"]
        assert (ledger["copies_skipped"], ledger["context_forgotten"] > 0) == (skipped, not skipped)
    assert "a late copy counts twice" in run("top", "--from", file, "--report-port", 54321).stderr
    frames = timed(to_collector(story("1.0", 2)), 1000 * MS)
    files = [save(tmp_path / str(at), frames) for at in range(257)]
    assert run_json("decode", *files[:256])[-1]["sequence"] == 7001
    assert "more than 256 captures" in run("decode", *files, status=2).stderr


def test_the_other_shared_examples_give_their_right_results(field):
    def lost(name):
        return replay(*field(name))[1]["reporter"]["reports_lost_upstream"]

    def events(name, *fields):
        return values(replay(*field(name))[0], *fields)

    assert [lost(name) for name in ("nat", "two-sessions", "hashed-ports")] == [0, 0, 0]
    numbers = [line["sequence"] for line in run_json("decode", *field("clean-lossy"))]
    assert lost("clean-lossy") == numbers[-1] - numbers[0] + 1 - len(numbers) > 0
    assert events("ioam-in-and-out", "flow_path", "reason") == [("new",)]
    assert events("ioam-reroute-out", "flow_path", "reason") == [("new",), ("change",)]
    assert events("ioam-large-ids", "flow_path") and len(events("sll2-equal-drops", "drop")) == 6
    assert events("drops-at-ingress", "drop", "egress_port") == [(None,)] * 6
    assert all(
        name == f"code_{code}"
        for code, name in events("drops-other-vendor", "drop", "drop_code", "drop_reason")
    )
    assert all(
        "toml" not in findings(*field(name))
        for name in ("times-zero-latency-stated", "video-1234", "clean-ipv6")
    )
    assert "96 bytes" in findings(*field("short-capture"))["snap_length"]
    assert "NetFlow" in findings(*field("with-netflow-5"))["other_protocol"]
