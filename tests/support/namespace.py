"""Network namespaces of a test's own, which leave the host's network alone."""

import contextlib
import ctypes
import os
import subprocess
import uuid

from harness import missing, require_program

_CLONE_NEWNET = 0x40000000
_libc = ctypes.CDLL(None, use_errno=True)


def _enter(file):
    if _libc.setns(file.fileno(), _CLONE_NEWNET) != 0:
        raise OSError(ctypes.get_errno(), "setns")


class Namespace:
    """Use it in a `with`. Its loopback is up."""

    def __enter__(self):
        self.name = f"hopscope-{uuid.uuid4().hex[:8]}"
        made = subprocess.run(
            [require_program("ip"), "netns", "add", self.name], capture_output=True, text=True, check=False
        )
        if made.returncode != 0:
            missing(f"cannot make a network namespace as user {os.geteuid()}: {made.stderr.strip()}")
        self.ip("link set lo up")
        return self

    def __exit__(self, *_):
        subprocess.run(["ip", "netns", "delete", self.name], check=True)

    def run(self, *command, **options):
        command = ["ip", "netns", "exec", self.name, *command]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout

    def ip(self, *lines):
        self.run("ip", "-batch", "-", input="\n".join(lines))

    def nft(self, script):
        return self.run(require_program("nft"), "-f", "-", input=script)

    def join(self, address, other, other_address):
        """A veth pair on a /24. Each end is named after the last part of the address that it leads to."""
        near, far = (f"to{end.rpartition('.')[2]}" for end in (other_address, address))
        self.ip(f"link add {near} type veth peer name {far} netns {other.name}")
        for namespace, device, own in ((self, near, address), (other, far, other_address)):
            namespace.ip(f"address add {own}/24 dev {device}", f"link set {device} up")
        return near, far

    @contextlib.contextmanager
    def entered(self):
        """Sockets and processes that this thread makes meanwhile belong to the namespace."""
        with open("/proc/thread-self/ns/net") as home, open(f"/run/netns/{self.name}") as inside:
            _enter(inside)
            try:
                yield self
            finally:
                _enter(home)

    def reach(self, process):
        """Lets a process that was started inside be asked over HTTP from anywhere."""
        process.get = self.entered()(process.get)
        return process
