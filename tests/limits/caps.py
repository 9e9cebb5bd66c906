"""Caps on memory and CPU time. A process that passes one is killed, which fails its test."""

import resource

from harness import run

# What a process with a collector maps at the start is about 250 MiB.
USUAL_MIB = 512


def cap(pid, mib=USUAL_MIB, cpu_seconds=60):
    resource.prlimit(pid, resource.RLIMIT_DATA, (mib << 20, mib << 20))
    resource.prlimit(pid, resource.RLIMIT_CPU, (cpu_seconds, cpu_seconds))


def capped(process, **caps):
    cap(process.popen.pid, **caps)
    return process


def run_capped(*arguments, status=0, **caps):
    return run(*arguments, status=status, preexec_fn=lambda: cap(0, **caps))
