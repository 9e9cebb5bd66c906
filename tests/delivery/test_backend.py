"""hopscope as another system's DTA back end: declared stores and lists, and the published prototype's packets."""

import json
import signal
import struct

import pytest
from harness import LOCAL, eventually, fetch, run, run_json
from packets import send

DECLARATIONS = """
[[collector.stores]]
name = "classic"
checksum_only = true

[[collector.stores]]
name = "wide"
id = 9
key_bytes = 12
value_bytes = 6
slots = 4096

[[collector.lists]]
name = "losses"
id = 7
entries = 64
"""
IMMEDIATE, ESSENTIAL = 0x80, 0x40


def prototype_key_write(key, value, copies=2, flags=0):
    return struct.pack("!BBBBII", 1, 0, flags, copies, key, value)


def prototype_append(list_id, value, flags=0):
    return struct.pack("!BBBII", 2, 0, flags, list_id, value)


def key_write(store, sequence, key, value, copies=2):
    return struct.pack("!BBBBHHIBB6x", 0x83, 1, 0, store, 5, 1, sequence, copies, len(key)) + key + value


def append(list_id, sequence, entry, flags=0):
    return struct.pack("!BBBBHHI", 0x84, 1, flags, list_id, 5, 1, sequence) + entry


class Backend:
    def __init__(self, roles, folder):
        (folder / "declared.toml").write_text(DECLARATIONS)
        self.roles, self.config = roles, ("--config", folder / "declared.toml")
        self.collector, self.translator = roles.collector(*self.config), roles.translator()

    def counts(self):
        return self.translator.get("/api/v1/ledger")["translator"]

    def send(self, *packets):
        """Returns when they have landed."""
        expected = self.counts()["dta_received"] + len(packets)
        send(self.translator.address_of("DTA"), *packets)

        def have_landed():
            counts, writes = self.counts(), self.collector.get("/api/v1/ledger")["responder"]["writes"]
            return (counts["dta_received"], counts["appends_pending"], counts["rdma_sent"]) == (
                expected,
                0,
                writes,
            )

        eventually(have_landed, "the writes")

    def values(self, *arguments):
        return [line["value"] for line in run_json(*arguments, "--url", self.collector.url)]


@pytest.fixture
def backend(roles, tmp_path):
    return Backend(roles, tmp_path)


def test_the_prototypes_packets_are_found_by_key_and_in_their_list(backend):
    backend.send(
        *(prototype_key_write(key, 3 * key) for key in range(50)), prototype_key_write(7, 1, flags=IMMEDIATE)
    )
    backend.send(
        prototype_append(7, 10), prototype_append(7, 11, ESSENTIAL), prototype_append(7, 12, IMMEDIATE)
    )
    expected = [f"0x{1 if key == 7 else 3 * key:08x}" for key in range(50)]
    assert backend.values("lookup", "classic", *range(50), "0xffff", "--agree", 2) == [*expected, None]
    assert sorted(backend.values("entries", "losses")) == ["0x0000000a", "0x0000000b", "0x0000000c"]
    assert (
        run("lookup", "classic", "2", "--url", backend.collector.url).stdout
        == "0x00000002  0x00000006  copies: 2\n"
    )


@pytest.mark.parametrize("command", [("run", *LOCAL), ("demo", *LOCAL[:2])], ids=["run", "demo"])
def test_one_process_with_every_role_takes_dta_for_what_it_declares(start, tmp_path, command):
    (tmp_path / "declared.toml").write_text(DECLARATIONS)
    flags = ("--config", tmp_path / "declared.toml", "--set")
    appliance = start(*command, *flags, "translator.listen=127.0.0.1:0")
    appliance.wait_for('serving|"ready"')
    assert "listening for DTA" in appliance.output
    packets = (prototype_key_write(5, 42), prototype_append(7, 9), append(7, 0, bytes(4), ESSENTIAL))
    send(appliance.address_of("DTA"), *packets)
    eventually(lambda: len(appliance.get("/api/v1/lists/losses")["items"]) == 2, "both entries")
    assert appliance.get("/api/v1/stores/classic", key=5)["value"] == "0x0000002a"
    eventually(lambda: not appliance.get("/api/v1/ledger")["translator"]["essential_kept"], "the release")
    assert appliance.stop()["balanced"]
    refusal = run(*command, *flags, "translator.listen=0.0.0.0:0", status=2, cwd=tmp_path).stderr
    assert "translator.allowed_senders" in refusal


def test_run_opens_no_dta_port_when_nothing_is_declared(start):
    appliance = start("run", *LOCAL)
    appliance.wait_for("serving")
    assert "DTA" not in appliance.output


def test_unnumbered_reports_that_overflow_the_socket_are_counted(backend):
    backend.translator.popen.send_signal(signal.SIGSTOP)
    for _ in range(40):
        send(backend.translator.address_of("DTA"), *[prototype_append(7, 1) + bytes(60_000)] * 100)
    backend.translator.popen.send_signal(signal.SIGCONT)
    eventually(lambda: sum(map(backend.counts().get, ("dta_received", "dta_dropped"))) == 4000, "the counts")
    assert backend.counts()["dta_dropped"] > 0


def test_two_copies_can_be_required_to_agree(backend):
    key = b"twelve bytes"
    backend.send(key_write(9, 0, key, b"first!", copies=2))
    assert backend.values("lookup", "wide", f"0x{key.hex()}", "--agree", 2) == [f"0x{b'first!'.hex()}"]
    backend.send(key_write(9, 1, key, b"next", copies=1))
    assert backend.values("lookup", "wide", f"0x{key.hex()}", "--agree", 2) == [None]
    assert backend.values("lookup", "wide", f"0x{key.hex()}") == [f"0x{b'next'.hex()}0000"]


def test_a_list_is_read_on_from_a_cursor_and_says_what_was_overwritten(backend, start):
    follower = start("entries", "losses", "--follow", "--url", backend.collector.url)
    backend.send(*(append(7, number, number.to_bytes(4)) for number in range(10)))
    follower.wait_for('"sequence":9,')
    page = backend.collector.get("/api/v1/lists/losses", limit=4)
    assert [item["sequence"] for item in page["items"]] == [0, 1, 2, 3]
    # A new translator goes on from the same head.
    backend.translator.kill()
    eventually(lambda: backend.collector.get("/healthz")["problems"], "the collector to notice")
    backend.translator = backend.roles.translator()
    writes_before = backend.collector.get("/api/v1/ledger")["responder"]["writes"]
    send(
        backend.translator.address_of("DTA"),
        *(append(7, number, number.to_bytes(4)) for number in range(10, 100)),
    )
    follower.wait_for('"sequence":99,')
    assert backend.collector.get("/api/v1/ledger")["responder"]["writes"] - writes_before < 90
    later = backend.collector.get("/api/v1/lists/losses", cursor=page["next"])
    assert (later["missed"], [int(item["value"], 16) for item in later["items"]]) == (
        32,
        list(range(36, 100)),
    )

    backend.collector.kill()
    status, body = fetch(
        f"{backend.roles.collector(*backend.config).url}/api/v1/lists/losses?cursor={page['next']}"
    )
    assert status == 400 and "since the collector started" in body


def test_a_follower_goes_on_with_the_list_of_a_restarted_collector(backend, start):
    url = backend.collector.url
    follower = start("entries", "losses", "--follow", "--url", url)
    backend.send(prototype_append(7, 1))
    follower.wait_for("0x00000001")
    backend.collector.kill()
    send(backend.translator.address_of("DTA"), prototype_append(7, 2, ESSENTIAL))
    backend.roles.collector(*backend.config, "--http", url.removeprefix("http://"))
    follower.wait_for('"sequence":0,"value":"0x00000002"')


def test_essential_entries_of_a_sender_that_never_probes_are_ordered_and_taken_once(backend):
    send(
        backend.translator.address_of("DTA"),
        *(append(7, number, number.to_bytes(4), ESSENTIAL) for number in (0, 2, 1, 2, 4)),
    )
    eventually(
        lambda: backend.values("entries", "losses") == [f"0x{number:08x}" for number in (0, 1, 2, 4)],
        "four entries",
    )
    assert (backend.counts()["dta_duplicates"], backend.counts()["dta_lost"]) == (1, 1)


def test_what_does_not_suit_a_declaration_is_refused_by_name(backend):
    backend.send(
        key_write(8, 0, b"key!", b"v"),
        prototype_append(8, 1),
        prototype_append(7 + 256, 1),
        key_write(9, 0, b"key!", b"v"),
        key_write(9, 1, b"twelve bytes", b"seven!!"),
        append(7, 0, b"five!"),
        prototype_key_write(1, 1, copies=5),
        prototype_key_write(1, 1)[:-1],
        struct.pack("!BBBIBI", 4, 0, 0, 1, 1, 1),
    )
    assert backend.counts()["rejected"] == {
        "unknown_target": 3,
        "bad_key": 1,
        "oversize": 2,
        "bad_copies": 1,
        "truncated": 1,
        "unknown_opcode": 1,
    }
    url = ("--url", backend.collector.url)
    assert "declares classic, wide" in run("lookup", "narrow", "1", *url, status=2).stderr
    assert "keys of 4 bytes" in run("lookup", "classic", 2**32, *url, status=2).stderr
    status, body = fetch(f"{backend.collector.url}/api/v1/lists/%3Cb%3E")
    assert (status, json.loads(body)["error"]) == (
        404,
        "there is no list `<b>`; collector.lists declares losses",
    )


@pytest.mark.parametrize(
    ("setting", "complaint"),
    [
        ('stores=[{name="a"}, {name="b"}]', "stores[1].id 0 is used twice"),
        ('stores=[{name="a b"}]', "stores[0].name must be"),
        ('stores=[{name="a", key_bytes=5}]', "multiple of 4"),
        ('stores=[{name="a", slots=1000}]', "slots must be a power of two"),
        ('lists=[{name="a", entry_bytes=249}]', "entry_bytes must be from 1 to 248"),
        ('lists=[{name="a", entrys=64}]', "unknown field `entrys`"),
    ],
)
def test_a_bad_declaration_is_refused_by_name(setting, complaint):
    assert complaint in run("status", "--set", f"collector.{setting}", status=2).stderr
