"""Asks a site's gridmgr through its socket, which costs far less than a command."""

import json
import re

from gridmgr.admin import client
from tests.lab.waiting import PATIENCE, wait_until

LATE = "no answer in"


def ask(site, command, **fields):
    return client.ask(str(site.socket), {"command": command, **fields}, PATIENCE)


def as_json(site, *arguments, **options):
    return json.loads(site.cli(*arguments, "--json", **options).stdout)


def in_time(asking, *arguments, **options):
    """`why` and `preview` wait only seconds for a worker or a CE. Repeat the call until none was late."""

    def attempt():
        try:
            answer = asking(*arguments, **options)
        except (client.RefusedError, AssertionError) as error:
            if LATE not in str(error):
                raise
            return None
        return LATE not in str(answer) and answer

    return wait_until(attempt, "an answer for which nobody was late")


def explained(site, job, verdict, condition=lambda answer: True):
    """Wait until `why` gives this verdict, and return its answer."""
    last = None

    def reached():
        nonlocal last
        last = in_time(ask, site, "why", job=job.id)
        return last if last["verdict"] == verdict and condition(last) else None

    wait_until(lambda: known(site, job), f"gridmgr knows {job}")
    return wait_until(reached, lambda: f"the verdict {verdict}, but {last}", interval=0.5)


def known(site, job):
    try:
        return ask(site, "why", job=job.id, ask=False)
    except client.RefusedError:
        return None


def examine(site, *arguments, **options):
    """The checks of `gridmgr doctor`."""
    done = site.cli("doctor", "--json", *arguments, check=False, **options)
    assert done.stdout, done.stderr
    report = json.loads(done.stdout)
    assert done.returncode == (0 if report["passed"] else 1)
    return report["checks"]


def faults(site, *arguments, **options):
    """By step: the cause, and then the fix."""
    failed = [check for check in examine(site, *arguments, **options) if not check["passed"]]
    assert all(check["fix"] for check in failed)
    return {check["step"]: f"{check['detail']} Fix: {check['fix']}" for check in failed}


def assert_only(found, step, pattern):
    assert list(found) == [step] and re.search(pattern, found[step]), found
