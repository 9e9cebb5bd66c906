"""A QEMU guest with Soft-RoCE, in which the binary runs on real rdma-core. scripts/guest.sh prepares it."""

import json
import re
import shlex
import shutil
import socket
import subprocess
import urllib.parse

from harness import BINARY, PATIENCE, ROOT, Process, eventually, fetch, missing, require_program, settings

PREPARED = ROOT / ".tools/guest"
TOKEN = "guest"
SHELL_PORT = 2323

_INIT = """#!/usr/bin/busybox sh
/usr/bin/busybox --install -s /usr/bin
export PATH=/usr/bin
mkdir -p /proc /sys /dev /tmp
mount -t proc proc /proc; mount -t sysfs sys /sys; mount -t devtmpfs dev /dev
for module in $(cat /modules/order); do insmod $module; done
ip link set lo up; ip link set eth0 up; ip address add {address}/24 dev eth0
rdma link add rxe0 type rxe netdev eth0
echo nobody:x:65534:65534::/tmp:/usr/bin/sh >/etc/passwd
chmod 666 /dev/infiniband/*; chmod 1777 /tmp
echo guest-is-up
exec nc -ll -p {port} -e /usr/bin/sh
"""


class Guest:
    """Use it in a `with`. It is reached from inside `namespace`, through the device `tap0`."""

    def __init__(self, folder, namespace, network="10.77.0"):
        self.folder, self.namespace = folder, namespace
        self.host_address, self.address = f"{network}.1", f"{network}.2"

    def _pack(self):
        root = self.folder / "root"
        shutil.copytree(PREPARED / "root", root)
        needed = subprocess.run(["ldd", BINARY], capture_output=True, text=True, check=True).stdout
        for library in re.findall(r"(/\S+) \(0x", needed):
            (root / library[1:]).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(library, root / library[1:])
        shutil.copy(BINARY, root / "usr/bin/hopscope")
        (root / "init").write_text(_INIT.format(address=self.address, port=SHELL_PORT))
        (root / "init").chmod(0o755)
        names = "\n".join(str(path.relative_to(root)) for path in sorted(root.rglob("*")))
        command = [
            require_program("cpio"),
            "--quiet",
            "-o",
            "-H",
            "newc",
            "-R",
            "0:0",
            "-O",
            self.folder / "initrd",
        ]
        subprocess.run(command, input=names, text=True, cwd=root, check=True)

    def __enter__(self):
        if not PREPARED.is_dir():
            missing("the Soft-RoCE guest is not prepared; make test-rdma does that")
        self._pack()
        self.namespace.ip(
            "tuntap add tap0 mode tap", f"address add {self.host_address}/24 dev tap0", "link set tap0 up"
        )
        self.console = self.folder / "console"
        self.console.touch()
        command = [
            require_program("qemu-system-x86_64"),
            "-accel",
            "tcg",
            "-m",
            "768",
            "-nodefaults",
            "-display",
            "none",
        ]
        command += ["-no-reboot", "-serial", f"file:{self.console}", "-kernel", PREPARED / "kernel"]
        command += [
            "-initrd",
            self.folder / "initrd",
            "-append",
            "console=ttyS0 quiet panic=-1 no_timer_check cryptomgr.notests",
        ]
        command += [
            "-netdev",
            "tap,id=net,ifname=tap0,script=no,downscript=no",
            "-device",
            "virtio-net-pci,netdev=net,romfile=",
        ]
        with self.namespace.entered():
            self.qemu = subprocess.Popen(command, stdin=subprocess.DEVNULL)
        try:
            eventually(self._is_up, "the guest", patience=5 * PATIENCE)
        except BaseException:
            self.__exit__()
            raise
        return self

    def _is_up(self):
        assert self.qemu.poll() is None, self.console.read_text()
        try:
            return "guest-is-up" in self.console.read_text() and self.run("echo yes") == "yes\n"
        except OSError:
            return False

    def __exit__(self, *_):
        self.qemu.kill()
        self.qemu.wait()

    def shell(self, script):
        """A connection that carries the script's output, and closes at its end."""
        with self.namespace.entered():
            connection = socket.create_connection((self.address, SHELL_PORT), PATIENCE)
        connection.sendall(f"exec 2>&1; {script}; exit\n".encode())
        return connection

    def run(self, script):
        with self.shell(script) as connection, connection.makefile() as output:
            return output.read()

    def collector(self, folder, *flags):
        """Its control port and its HTTP API both ask for TOKEN."""
        own = {"collector.responder": "verbs", "collector.store_mib": 2, "collector.list_entries": 16384}
        own |= {"control.listen": f"{self.address}:7471", "http.listen": f"{self.address}:0"}
        own |= {"control.token": TOKEN, "http.token": TOKEN, "data_dir": f"/tmp/{folder.parent.name}"}
        collector = GuestProcess(self, folder, "collector", *settings(own), *flags)
        collector.wait_for("serving")
        return collector


class GuestProcess(Process):
    """Its methods that use HTTP must be called inside the guest's namespace."""

    def __init__(self, guest, folder, *arguments):
        folder.mkdir(parents=True)
        self.guest, self._out, self._err = guest, folder / "stdout", folder / "stderr"
        self._err.touch()
        command = shlex.join(["hopscope", *map(str, arguments), "--json"])
        with guest.shell(f"echo process $$; exec {command}") as connection, self._out.open("w") as out:
            connection.setblocking(True)
            self.popen = subprocess.Popen(["cat"], stdin=connection, stdout=out)
        self.pid = self.wait_for(r"process (\d+)\n")[1]

    def get(self, route, **parameters):
        status, body = fetch(f"{self.url}{route}?{urllib.parse.urlencode(parameters)}", TOKEN)
        assert status == 200, body
        return json.loads(body)

    def _signal(self, name):
        if self.popen.poll() is None:
            self.guest.run(f"kill -{name} {self.pid}")
        self.popen.wait(PATIENCE)

    def stop(self):
        self._signal("TERM")
        return json.loads(re.search(r'^\{"type":"ledger".*', self.output, re.MULTILINE)[0])

    def kill(self):
        self._signal("KILL")
