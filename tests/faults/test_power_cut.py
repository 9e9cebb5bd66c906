"""A power cut: all that has not reached the block device is gone."""

import shutil
import subprocess
import time

import pytest
from harness import LOCAL, eventually, missing, require_program
from roles import Roles
from test_disk import dropped_ports, drops
from traffic import feed


class Device:
    """An ext4 file system in an image, which the kernel by itself writes to only after half a minute."""

    def __init__(self, folder):
        self.folder, self.mounted = folder, []
        with (folder / "before.img").open("wb") as image:
            image.truncate(64 << 20)
        subprocess.run([require_program("mkfs.ext4"), "-q", image.name], check=True)
        self.data = self._mount("before")

    def _mount(self, name):
        (self.folder / name).mkdir()
        mount = ["mount", "-o", "loop", self.folder / f"{name}.img", self.folder / name]
        if subprocess.run(mount, capture_output=True, check=False).returncode != 0:
            missing("cannot mount a loop device, which needs root")
        self.mounted.append(self.folder / name)
        return self.folder / name / "data"

    def cut_power(self, *processes):
        """Returns the data directory as the next boot finds it."""
        for process in processes:
            process.kill()
        shutil.copyfile(self.folder / "before.img", self.folder / "after.img")
        return self._mount("after")


@pytest.fixture
def device(tmp_path):
    device = Device(tmp_path)
    yield device
    subprocess.run(["umount", "--lazy", *device.mounted], check=True)


def test_the_events_of_a_quiet_network_reach_the_disk_without_waiting_for_more(device, start):
    appliance = start("run", *LOCAL, "--data-dir", device.data)
    feed(appliance, drops(range(10)))
    eventually(lambda: len(dropped_ports(appliance)) == 10, "the commit")
    # A second is promised. The rest is for a busy machine.
    time.sleep(3)
    again = start("run", *LOCAL, "--data-dir", device.cut_power(appliance))
    assert dropped_ports(again) == list(range(10))
    assert [gap["cause"] for gap in again.get("/api/v1/gaps")["items"]] == ["down"]


def test_an_essential_report_is_on_the_disk_when_its_reporter_forgets_it(device, start):
    roles = Roles(start, device.data)
    collector, translator, reporter = roles.collector(), roles.translator(), roles.reporter()
    feed(reporter, drops(range(100)))
    eventually(
        lambda: not reporter.get("/api/v1/ledger")["delivery"]["essential_kept"],
        "the last receipt",
        pause=0.002,
    )
    roles.folder = device.cut_power(collector, translator, reporter)
    assert dropped_ports(roles.collector()) == list(range(100))
