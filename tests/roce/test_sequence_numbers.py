"""`packets` judges RoCEv2's sequence numbers by queue pair, and claims loss only where it shows."""

import random

import pandas
import pytest
from harness import LOCAL, eventually, replay, run, run_json, settings
from packets import bth, capture_of
from rocev2 import CNP, DATAGRAM, FETCH_ADD, READ, READ_RESPONSE, answer, read, stacked
from test_packets import WATCH, geant_packet, tcp_segment
from traffic import feed

WRAP = 2**24 - 100


def stored(tmp_path, reports, *flags, step=1000):
    capture = capture_of(tmp_path / "reports.pcap", reports, step)
    return run_json("packets", "--from", capture, "--src-ip", "10.0.0.1", "--limit", 100_000, *flags)


def totals(packets):
    assert not any("loss_unknown" in packet for packet in packets)
    return tuple(
        sum(packet.get(field, 0) for packet in packets) for field in ("lost", "reordered", "retransmitted")
    )


def writes(numbers, qp=45, first=WRAP):
    return [stacked(bth(qp, first + number)) for number in numbers]


@pytest.mark.parametrize("missing", [(), (100, 101, 700), (99, 100, 101)])
def test_two_pairs_of_one_five_tuple_lose_only_what_is_missing(tmp_path, missing):
    pairs = [(qp, first + at) for at in range(1000) for qp, first in ((45, 1000), (46, 500_000), (47, WRAP))]
    reports = [stacked(bth(qp, psn)) for qp, psn in pairs if psn - WRAP not in missing]
    assert totals(stored(tmp_path, reports)) == (len(missing), 0, 0)


@pytest.mark.parametrize("mtu", [256, 1024, 4096])
def test_reads_take_a_number_for_each_packet_of_their_answer(tmp_path, mtu):
    chance, psn, requests = random.Random(mtu), WRAP, []
    for at in range(600):
        length = chance.choice([0, 1, mtu, 5 * mtu - 7, 65_536, None, None]) if at < 300 else 5 * mtu
        requests.append(bth(45, psn, FETCH_ADD) if length is None else read(45, psn, length))
        psn += max(1, -(-(length or 0) // mtu))
    assert totals(stored(tmp_path, map(stacked, requests))) == (0, 0, 0)
    assert totals(stored(tmp_path, map(stacked, requests[:400] + requests[403:]))) == (3, 0, 0)
    cut = [stacked(bth(45, 5 * at, READ)) for at in range(1000)]
    assert totals(stored(tmp_path, cut)) == (0, 0, 0)


def test_answers_notifications_and_datagrams_are_not_numbered_with_the_requests(tmp_path):
    others = [answer(45, 9000), bth(45, 70_000, READ_RESPONSE), bth(45, 0, CNP), bth(1, 333, DATAGRAM)]
    reports = [stacked(headers) for at in range(100) for headers in (bth(45, at), others[at % 4])]
    packets = stored(tmp_path, reports)
    assert totals(packets) == (0, 0, 0)
    assert (len(packets), [it["sequence"] for it in packets if "sequence" in it]) == (200, list(range(100)))


@pytest.mark.parametrize(("seed", "reach", "ports"), [(1, 8, 1), (2, 200, 1), (3, 30, 64)])
def test_sprayed_packets_are_out_of_order_and_not_lost(tmp_path, seed, reach, ports):
    chance = random.Random(seed)
    # The capture begins and ends while packets are on their way.
    order = sorted(range(3000), key=lambda number: number + chance.uniform(0, reach))[300:-300]
    for missing in [(), (1200, 1500, 1501)]:
        numbers = [number for number in order if number not in missing]
        reports = [stacked(bth(45, WRAP + it), port=50_000 + chance.randrange(ports)) for it in numbers]
        late = sum(number < max(numbers[:at], default=0) for at, number in enumerate(numbers))
        assert totals(stored(tmp_path, reports)) == (len(missing), late, 0)


@pytest.mark.parametrize("step", [1000, 2_000_000])
@pytest.mark.parametrize("dropped", [(), (90,), (90, 91, 95)])
def test_going_back_is_retransmission_and_only_what_never_came_is_lost(tmp_path, dropped, step):
    numbers = [*(it for it in range(120) if it not in dropped), *range(90, 200)]
    assert totals(stored(tmp_path, writes(numbers), step=step)) == (len(dropped), 0, 30)


def test_heavy_loss_that_the_sender_repairs_is_not_taken_for_sampling(tmp_path):
    # Three of every ten are lost at first, and the sender goes back to the first of them.
    numbers = [first + it for first in range(0, 1000, 10) for it in (0, 1, 3, 5, 7, 8, *range(2, 10))]
    assert totals(stored(tmp_path, writes(numbers))) == (300, 0, 700)


def test_a_packet_that_was_sent_again_only_for_being_slow_is_not_lost(tmp_path):
    numbers = [*range(90), *range(91, 120), *range(90, 120)]
    assert totals(stored(tmp_path, writes([*numbers, 120, 90, *range(121, 200)]))) == (0, 1, 30)
    assert totals(stored(tmp_path, writes([*numbers, *range(90, 200)]))) == (1, 0, 60)
    assert totals(stored(tmp_path, writes([*numbers[:119], 70, 90, *range(71, 80)]))) == (0, 1, 10)


def sampled(kind):
    chance = random.Random(1)
    return {
        "every hundredth": range(0, 50_000, 100),
        "half, at random": [it for it in range(1000) if chance.random() < 0.5],
        "only in bursts": [it for it in range(100_000) if it % 20_000 < 100],
    }[kind]


@pytest.mark.parametrize("kind", ["every hundredth", "half, at random", "only in bursts"])
def test_loss_is_unknown_among_sampled_or_filtered_reports(tmp_path, kind):
    packets = stored(tmp_path, writes(sampled(kind)))
    assert {(packet.get("lost"), packet["loss_unknown"]) for packet in packets} == {(None, "sampled")}
    assert "loss is unknown" in run("packets", "--from", tmp_path / "reports.pcap", "--qp", 45).stderr
    stated = stored(tmp_path, writes(sampled(kind)), "--set", "traffic.every_packet_reported=true")
    assert totals(stated)[0] == sampled(kind)[-1] - sampled(kind)[0] + 1 - len(sampled(kind))


@pytest.mark.parametrize("numbered", [geant_packet, tcp_segment])
def test_nor_do_samples_of_other_numbers_show_loss(tmp_path, numbered):
    packets = stored(tmp_path, [numbered(number) for number in range(0, 2000, 100)])
    assert {(packet.get("lost"), packet["loss_unknown"]) for packet in packets[1:]} == {(None, "sampled")}


def test_a_lost_report_is_not_a_lost_packet(tmp_path):
    delivered = [number for number in range(200) if number != 150]
    reports = [stacked(bth(45, psn), sequence=at) for at, psn in enumerate(delivered) if psn != 50]
    news = [(it["sequence"], it.get("lost"), it.get("loss_unknown")) for it in stored(tmp_path, reports)]
    assert [line for line in news if line[1] != 0] == [(51, None, "reports_lost"), (151, 1, None)]


def test_files_and_plots_keep_the_verdicts(start, tmp_path):
    reports = [*writes([*range(20), *range(15, 30)]), *writes(range(0, 2000, 100), qp=46)]
    replay(capture_of(tmp_path / "two.pcap", reports), *WATCH, "--data-dir", tmp_path / "data")
    table = pandas.read_parquet(tmp_path / "data/packets")
    assert (table["retransmitted"].sum(), list(table["loss_unknown"].dropna())) == (5, ["sampled"] * 20)

    appliance = start("run", *LOCAL, *WATCH, *settings({"data_dir": tmp_path / "data"}))
    feed(appliance, writes([0, 1, 2, 6, 7], qp=47))

    def plot(qp):
        plot = appliance.get("/api/v1/packets/plot", qp=qp)
        return [plot[field] for field in ("count", "lost", "loss_unknown", "retransmitted")]

    assert (plot(45), plot(46)) == ([35, 0, None, 5], [20, None, "sampled", 0])
    eventually(lambda: plot(47) == [5, 3, None, 0], "the last packets to be judged")
