import pytest
from guest import TOKEN, Guest
from harness import settings
from namespace import Namespace


@pytest.fixture(scope="session")
def guest(tmp_path_factory):
    with Namespace() as namespace, Guest(tmp_path_factory.mktemp("guest"), namespace) as guest:
        yield guest


class Site:
    """A collector with either responder, and the other roles beside it."""

    def __init__(self, responder, guest, start, folder):
        self.responder, self.guest, self.start, self.folder, self.collectors = (
            responder,
            guest,
            start,
            folder,
            [],
        )
        self.address = guest.address if responder == "verbs" else "127.0.0.1"
        self.translator_address = guest.host_address if responder == "verbs" else "127.0.0.2"
        self.flags = settings(
            {
                "control.collector": f"{self.address}:7471",
                "control.token": TOKEN,
                "translator.roce_address": self.translator_address,
            }
        )

    def collector(self, *flags):
        if self.responder == "verbs":
            self.collectors.append(
                self.guest.collector(self.folder / f"in-guest-{len(self.collectors)}", *flags)
            )
        else:
            self.collectors.append(
                self.start(
                    "collector",
                    *self.flags,
                    "--http",
                    "127.0.0.1:0",
                    "--data-dir",
                    self.folder / "data",
                    *flags,
                )
            )
            self.collectors[-1].wait_for("serving")
        return self.collectors[-1]

    def peer(self, role, *flags):
        process = self.start(
            role, *self.flags, "--http", "127.0.0.1:0", "--set", "reporter.listen=127.0.0.1:0", *flags
        )
        process.wait_for("INFO connected")
        return process


@pytest.fixture
def site(guest, start, tmp_path):
    """Makes sites by the name of their responder. The test runs inside the guest's namespace."""
    sites = []

    def site(responder):
        sites.append(Site(responder, guest, start, tmp_path))
        return sites[-1]

    with guest.namespace.entered():
        yield site
        for collector in (collector for made in sites for collector in made.collectors):
            collector.kill()
