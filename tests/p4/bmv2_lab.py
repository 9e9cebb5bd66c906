"""bmv2 switches, their control planes and hosts, in network namespaces that end with the test."""

import json
import os
import random
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack

from harness import PATIENCE, ROOT, eventually
from namespace import Namespace

CPU_PORT = 64


def sh(command):
    subprocess.run(command.split(), check=True, stdout=subprocess.DEVNULL)


class Host(Namespace):
    """Without IPv6, so that it sends nothing unasked."""

    def __enter__(self):
        super().__enter__()
        self.run("sysctl", "-qe", "net.ipv6.conf.default.disable_ipv6=1")
        return self

    def socket(self, *arguments):
        with self.entered():
            made = socket.socket(*arguments)
        made.settimeout(PATIENCE)
        return made

    def tap(self):
        with self.entered():
            return tap("eth0")


def tap(interface):
    """A socket for whole frames. It does not see those that it sends itself."""
    made = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
    made.setsockopt(socket.SOL_SOCKET, 33, 64 << 20)  # SO_RCVBUFFORCE
    made.bind((interface, 3))
    return made


def frames(tapped):
    """Those that have come since the last call."""
    found = []
    try:
        while True:
            found.append(tapped.recv(65_536, socket.MSG_DONTWAIT))
    except BlockingIOError:
        return found


def _raise(interface):
    # bmv2 forwards frames as it finds them, so they must be whole and have their checksums.
    sh(f"ethtool -K {interface} tx off rx off tso off gso off")
    sh(f"ip link set {interface} up")


def toml(sections):
    def lines(table):
        return "".join(f"{key} = {json.dumps(value)}\n" for key, value in table.items())

    text = lines({key: value for key, value in sections.items() if isinstance(value, str)})
    for name, value in sections.items():
        if isinstance(value, dict):
            text += f"[{name}]\n{lines(value)}"
        elif isinstance(value, list):
            text += "".join(f"[[{name}]]\n{lines(table)}" for table in value)
    return text


def control_plane_command(*arguments):
    return {
        "args": [sys.executable, "-m", "hopscope_switch", *map(str, arguments)],
        "env": {**os.environ, "PYTHONPATH": str(ROOT / "p4")},
    }


class Switch:
    def __init__(self, lab, name, program, ports):
        self.lab, self.name, self.thrift_port = lab, name, 9090 + len(lab.processes)
        interfaces = [word for port in ports for word in ("-i", f"{port}@{ports[port]}")]
        options = ["--thrift-port", str(self.thrift_port), "--device-id", str(random.randrange(1 << 30))]
        command = ["simple_switch", *interfaces, *options, "-L", "warn", lab.build / f"{program}.json"]
        process, log = lab.spawn(name, args=command)

        def is_listening():
            assert process.poll() is None, log.read_text()
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", self.thrift_port)) == 0

        eventually(is_listening, f"the switch {name}")
        self.command("set_queue_depth 4096")

    def command(self, line):
        command = ["simple_switch_CLI", "--thrift-port", str(self.thrift_port)]
        return subprocess.run(command, input=line, text=True, capture_output=True, check=True).stdout

    def configure(self, **sections):
        """Starts the control plane."""
        path = self.lab.folder / f"{self.name}.toml"
        path.write_text(toml({"target": "bmv2", "runtime": f"127.0.0.1:{self.thrift_port}"} | sections))
        self._control_plane, self._log = self.lab.spawn(f"{self.name}-control", **control_plane_command(path))
        self.wait_for("is set up")
        return self

    def wait_for(self, words, times=1):
        def found():
            assert self._control_plane.poll() is None, self._log.read_text()
            return self._log.read_text().count(words) >= times

        eventually(found, f"{words!r} from the control plane of {self.name}")

    def stop_control_plane(self):
        self._control_plane.send_signal(signal.SIGTERM)
        assert self._control_plane.wait(PATIENCE) == 0, self._log.read_text()


class Lab:
    """Use it in a `with`, inside which this thread is in the lab's own namespace."""

    def __init__(self, folder, build):
        self.folder, self.build, self.processes, self.cleanup = folder, build, [], ExitStack()

    def __enter__(self):
        self.namespace = self.cleanup.enter_context(Host())
        self.cleanup.enter_context(self.namespace.entered())
        return self

    def spawn(self, name, **options):
        log = self.folder / f"{name}.log"
        with log.open("w") as output:
            self.processes.append(subprocess.Popen(stdout=output, stderr=output, **options))
        return self.processes[-1], log

    def cable(self, one, other):
        """A switch's port N is the interface NAME-N."""
        sh(f"ip link add {one} type veth peer name {other}")
        _raise(one)
        _raise(other)

    def host(self, port, mac, address):
        """A host of its own behind a switch's port, on its interface eth0."""
        namespace = self.cleanup.enter_context(Host())
        sh(f"ip link add {port} type veth peer name eth0 address {mac} netns {namespace.name}")
        _raise(port)
        with namespace.entered():
            _raise("eth0")
            sh(f"ip address add {address} dev eth0")
        return namespace

    def attach(self, port, mac, address):
        """Gives the lab's own namespace an address behind a switch's port. Returns the interface."""
        self.cable(port, interface := f"to-{port}")
        sh(f"ip link set {interface} address {mac}")
        sh(f"ip address add {address} dev {interface}")
        return interface

    def switch(self, name, program, ports, other_interfaces=None):
        return Switch(
            self, name, program, {port: f"{name}-{port}" for port in ports} | (other_interfaces or {})
        )

    def __exit__(self, *_):
        for process in reversed(self.processes):
            process.kill()
            process.wait()
        self.cleanup.close()
