"""A client that does nothing but send a burst to an HTCondor CE: the most that the CE can take."""

import json
import os
import subprocess
import sys
import time

import htcondor2

from tests.bench.measure import seconds_until_staged, staged

BATCH = 100


def bare_rate(site, folder, commands, jobs, env=None, at_once=3):
    """Jobs per second. `commands` describe a job in `folder`, and $(N) is its number."""
    wanted = staged(site) + jobs
    ce = site.ce
    clients = []
    for number in range(at_once):
        task = json.dumps([ce.schedd_name, ce.address, commands, list(range(jobs))[number::at_once]])
        identity = {"user": "alice", "group": "alice", "extra_groups": []}
        environment = {**site.local.env, **(env or {}), "PYTHONPATH": os.pathsep.join(sys.path)}
        command = [sys.executable, "-m", "tests.bench.bare"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        clients.append((subprocess.Popen(command, cwd=folder, env=environment, **identity, **pipes), task))
    for client, _ in clients:
        client.stdout.readline()  # its imports do not count
    started = time.monotonic()
    for client, task in clients:
        client.stdin.write(task)
        client.stdin.close()
    assert not any(client.wait() for client, _ in clients)
    seconds_until_staged(site, wanted)
    return jobs / (time.monotonic() - started)


def send():
    print("ready", flush=True)
    name, pool, commands, numbers = json.load(sys.stdin)
    schedd = htcondor2.Schedd(htcondor2.Collector(pool).locate(htcondor2.DaemonType.Schedd, name))
    for start in range(0, len(numbers), BATCH):
        rows = [{"N": str(number)} for number in numbers[start : start + BATCH]]
        schedd.spool(schedd.submit(htcondor2.Submit(commands), spool=True, itemdata=iter(rows)))


if __name__ == "__main__":
    send()
