"""The local schedd and the CE may each be an older HTCondor."""

import pytest

from tests.lab.job import COMPLETED, HELD, REMOVED, RUNNING
from tests.lab.site import SLEEPER
from tests.lab.waiting import wait_until

OLD = "23.9.6"
# Delegation to that version fails whoever sends it, so a proxy is copied.
COPY_PROXIES = "DELEGATE_JOB_GSI_CREDENTIALS = false"
READER = '#!/bin/sh\ncat input\ntest -s "$X509_USER_PROXY" && exit 3\n'


@pytest.mark.parametrize("ce_version", [None, OLD], ids=["ce-current", "ce-old"])
@pytest.mark.parametrize("version", [None, OLD], ids=["local-current", "local-old"])
def test_jobs_finish_and_are_held_released_and_removed(make_site, pki, gate, version, ce_version):
    config = COPY_PROXIES if ce_version else ""
    site = make_site("gridmgr", config, version=version, ce_version=ce_version, slots=3)
    files = {"input": "données\n", "proxy": pki.proxy().pem}
    plain = site.submit("transfer_input_files = input\nx509userproxy = proxy", script=READER, files=files)
    paused = site.submit(script=gate.script)
    doomed = site.submit(script=SLEEPER)

    doomed.wait_for(RUNNING)
    doomed.remove()
    paused.wait_for(RUNNING)
    wait_until(gate.starts, "the payload starts")
    paused.hold()
    paused.wait_for(lambda ad: ad["Managed"] == "Schedd")
    assert paused.remote_ad()["JobStatus"] == HELD
    wait_until(lambda: "ShadowBday" not in paused.remote_ad(), "the CE has stopped the payload")
    gate.open()
    paused.release()

    ended = [job.wait_until_gone() for job in (plain, paused, doomed)]
    assert [ad["JobStatus"] for ad in ended] == [COMPLETED, COMPLETED, REMOVED]
    assert (ended[0]["ExitCode"], plain.output(), paused.output()) == (3, "données\n", "ran 0\n")
    assert plain.events() == [0, 27, 1, 5]
    assert doomed.events() == [0, 27, 1, 9]
    assert [event for event in paused.events() if event in (5, 12, 13)] == [12, 13, 5]
    wait_until(lambda: not site.ce.count(), "nothing is left at the CE")
