"""What an administrator does to the test broker, in Kafka's own protocol: kcat has no such commands."""

import socket
import struct
import subprocess

from harness import PATIENCE, eventually, require_program

CREATE_TOPICS, CREATE_ACLS = 19, 30
TOPIC, LITERAL, WRITE, DESCRIBE, ALLOW = 2, 3, 4, 8, 3


def _text(value):
    return struct.pack(">h", len(str(value))) + str(value).encode()


def _array(items):
    return struct.pack(">i", len(items)) + b"".join(items)


def _ask(broker, api, version, body):
    """The reply's first result."""
    host, port = broker.rsplit(":", 1)
    request = struct.pack(">hhi", api, version, 1) + _text("test") + body
    with socket.create_connection((host, int(port)), PATIENCE) as connection:
        connection.sendall(struct.pack(">i", len(request)) + request)
        with connection.makefile("rb") as reply:
            # After the correlation ID, the throttle time and the number of results.
            return reply.read(struct.unpack(">i", reply.read(4))[0])[12:]


def topics(kafka):
    command = [require_program("kcat"), "-b", kafka.broker, "-L"]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, check=True).stdout


def create_topic(kafka, topic, config=None):
    name = f"{kafka.prefix}.{topic}"
    entries = [_text(key) + _text(value) for key, value in (config or {}).items()]
    wanted = _text(name) + struct.pack(">ih", 2, 1) + _array([]) + _array(entries)
    result = _ask(
        kafka.broker, CREATE_TOPICS, 4, _array([wanted]) + struct.pack(">i?", 1000 * PATIENCE, False)
    )
    assert result.startswith(_text(name) + b"\0\0"), result
    eventually(lambda: f'"{name}"' in topics(kafka), name)


def allow_writer(kafka, topic, operation=WRITE):
    resource = bytes([TOPIC]) + _text(f"{kafka.prefix}.{topic}") + bytes([LITERAL])
    acl = resource + _text("User:writer") + _text("*") + bytes([operation, ALLOW])
    result = _ask(kafka.broker, CREATE_ACLS, 1, _array([acl]))
    assert result.startswith(b"\0\0"), result
