"""A veth from `switch` to `collector` in a namespace of its own, for tests that attach XDP."""

import socket
import threading
import urllib.parse
from contextlib import contextmanager, suppress

from harness import eventually
from namespace import Namespace


def _copy(source, destination):
    with suppress(OSError):
        while data := source.recv(65536):
            destination.sendall(data)


def _relay(listener, address):
    while True:
        inner, outer = listener.accept()[0], socket.create_connection(address)
        for ends in [(inner, outer), (outer, inner)]:
            threading.Thread(target=_copy, args=ends, daemon=True).start()


class Link:
    def __init__(self, namespace):
        self.namespace = namespace

    def show(self, end):
        return self.namespace.run("ip", "link", "show", end)

    def send(self, *frames):
        with socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as switch:
            switch.bind(("switch", 0))
            for data in frames:
                switch.send(data)


@contextmanager
def xdp_link(*urls):
    """The thread is in the namespace meanwhile. Servers on the loopback outside answer at `urls` inside too."""
    with Namespace() as namespace:
        namespace.ip(
            "link add collector type veth peer name switch",
            # Link-local addresses would appear seconds later, and Chromium drops its requests at any such change.
            "link set collector addrgenmode none",
            "link set switch addrgenmode none",
            "address add 192.0.2.1/24 dev collector",
            "link set collector up",
            "link set switch up",
        )
        for url in urls:
            address = ("127.0.0.1", urllib.parse.urlsplit(url).port)
            with namespace.entered():
                listener = socket.create_server(address)
            threading.Thread(target=_relay, args=(listener, address), daemon=True).start()
        link = Link(namespace)
        eventually(lambda: all("state UP" in link.show(end) for end in ("switch", "collector")), "the link")
        with namespace.entered():
            yield link


def start_baseline(start, *flags):
    baseline = start("baseline", "--interface", "collector", "--http", "127.0.0.1:0", *flags)
    baseline.wait_for("serving")
    return baseline
