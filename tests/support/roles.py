"""A reporter, a translator and a collector on loopback addresses of their own."""

import random

from harness import settings


class Roles:
    """The addresses are fixed, so that any role can start first or come back."""

    def __init__(self, start, folder):
        network = f"127.{random.randrange(1, 255)}.{random.randrange(256)}"
        self.start, self.folder = start, folder
        self.collector_host, self.translator_host = f"{network}.1", f"{network}.2"
        self.flags = settings(
            {
                "collector.roce_address": self.collector_host,
                "control.listen": f"{self.collector_host}:7471",
                "control.collector": f"{self.collector_host}:7471",
                "translator.roce_address": self.translator_host,
                "translator.listen": f"{self.translator_host}:40040",
                "reporter.translator": f"{self.translator_host}:40040",
                "reporter.listen": f"{network}.3:54321",
                "http.listen": f"{network}.4:0",
            }
        )

    def _start(self, role, flags, ready):
        process = self.start(role, *self.flags, *flags)
        process.wait_for(ready)
        return process

    def collector(self, *flags):
        return self._start("collector", ("--data-dir", self.folder, *flags), "serving")

    def translator(self, *flags, ready="INFO connected"):
        return self._start("translator", flags, ready)

    def reporter(self, *flags, ready="INFO connected"):
        return self._start("reporter", flags, ready)
