"""The same submit files through stock and gridmgr. Only what docs/compatibility.md lists may differ."""

import os
import re
from collections import Counter
from contextlib import suppress
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import pytest

from gridmgr.backends.condor.status import SPOOLING
from tests.e2e.differential import shapes
from tests.e2e.differential.stock import despite_lost_requests
from tests.e2e.differential.views import ad_view, copied_view, differences, folder_view, log_view, steady
from tests.lab import processes
from tests.lab.job import COMPLETED, HELD, IDLE, RUNNING, Job, Status
from tests.lab.pool import new_folder
from tests.lab.secure_ce import CLIENT, SecureCe
from tests.lab.slurm import SITE_SCRIPT, number
from tests.lab.waiting import wait_until

MANAGERS = ("tuned", os.environ.get("LAB_MANAGER", "gridmgr"))
QUICKLY = "GRIDMANAGER_JOB_PROBE_INTERVAL = 2\n"


def fill(text, **values):
    for name, value in values.items():
        text = text.replace(f"@{name}@", str(value))
    return text


def settled(ad):
    """Whether the job's manager, and the schedd after it, have done with it."""
    return ad.get("Managed") != "External" if ad["JobStatus"] == HELD else "JobFinishedHookDone" in ad


class Trial:
    """One manager's run of some shapes. `views` has what was seen, by job and place."""

    def __init__(self, site, resource, table, gate, credentials):
        self.site, self.views, self.jobs, self.shapes = site, {}, {}, {}
        self.arrivals = new_folder(files={"arrivals": ""}) / "arrivals"  # a line for each payload at the gate
        self.arrivals.chmod(0o666)
        wait = f"echo >>{self.arrivals}; {gate.wait}"
        files = {name: fill(body, WAIT=wait) for name, body in shapes.FILES.items()} | credentials
        for name, shape in table.items():
            text = fill(f"{shapes.COMMON}{shape.lines}\nqueue {len(shape.ends)}\n", RESOURCE=resource)
            for job in site.local.submit(text, files=files, flags=shape.flags):
                self.add(f"{name} {job.proc}", job, shape)
        self.sources = {name: job for name, job in self.jobs.items() if job.ad()["JobUniverse"] == 5}
        for name, source in self.sources.items():
            routed = source.wait_for(lambda ad: "RoutedToJobId" in ad)["RoutedToJobId"]
            copy = Job(site.local, *map(int, routed.split(".")), source.folder, source.user)
            self.add(f"the router's copy of {name}", copy, self.shapes[name])

    def add(self, name, job, shape):
        job.ce = self.site.ce if self.site.ces else None
        self.jobs[name], self.shapes[name] = job, shape

    def grid_jobs(self):
        return {name: job for name, job in self.jobs.items() if name not in self.sources}.items()

    def wait_until_running(self):
        for job in self.jobs.values():
            job.wait_for(RUNNING)
            job.wait_for(lambda ad: ad.get("NumJobStarts") == 1 and "JobCurrentStartExecutingDate" in ad)
        for job in self.sources.values():
            job.wait_for_event(1)
        # One that is stopped sooner leaves less output.
        wait_until(lambda: self.arrivals.read_text().count("\n") >= len(self.grid_jobs()), "all have printed")

    def meddle(self):
        for name, job in self.jobs.items():
            if meddle := self.shapes[name].meddle:
                meddle(job)

    def wait_for_meddling(self):
        for name, job in self.jobs.items():
            if self.shapes[name].meddle not in (None, shapes.edit):
                job.wait_for(settled)

    def look_at_the_end(self):
        for job in self.jobs.values():
            job.wait_for(settled)
        for name, job in self.jobs.items():
            ad = job.ad()
            assert ad["JobStatus"] == self.shapes[name].ends[job.proc], (
                f"{self.site.manager}: {job.summary()}"
            )
            if ad["JobStatus"] != HELD and not ad.eval("LeaveJobInQueue"):
                ad = job.wait_until_gone()
            if self.shapes[name].flags == ("-spool",):
                job.pool.run("condor_transfer_data", job.id, user=job.user)
            self.views[name, f"local ad when {Status(ad['JobStatus']).name.lower()}"] = ad_view(ad)
            self.views[name, "files"] = folder_view(job.folder)
            self.views[name, "log"] = log_view(job, by_stock=self.site.manager != "gridmgr")


def run_to_the_end(trials, let_jobs_end):
    for step in (Trial.wait_until_running, Trial.meddle, Trial.wait_for_meddling):
        for trial in trials:
            step(trial)
    let_jobs_end()
    for trial in trials:
        trial.look_at_the_end()


def assert_alike(kind, stock, ours):
    assert not (found := differences(kind, stock.views, ours.views)), "\n".join(found)


def idle_or_held(ad):
    return (
        ad.get("HoldReasonCode") != SPOOLING if ad["JobStatus"] == HELD else ad.get("GridJobStatus") == "IDLE"
    )


def look_while_idle(trial):
    for name, job in trial.grid_jobs():
        waiting = job.wait_for(idle_or_held)
        assert waiting["JobStatus"] == IDLE, job.summary()
        (copy,) = wait_until(
            lambda job=job: job.ce.jobs(f"{job.remote_constraint} && JobStatus == {IDLE.value}"),
            f"the CE releases the copy of {job}",
        )
        trial.views[name, "local ad when idle"] = ad_view(waiting) | {"remotewallclocktime": ""}
        trial.views[name, "CE ad"] = ad_view(copy) | {"clusterid": "", "procid": "", "globaljobid": ""}
        trial.views[name, "CE files"] = folder_view(Path(copy["Iwd"]))


def look_once_at_rest(stock, ours):
    """An ad is written by many calls, so only a difference that lasts counts."""

    def alike():
        for trial in (stock, ours):
            look_while_idle(trial)
        return not differences("condor", stock.views, ours.views)

    with suppress(TimeoutError):
        wait_until(alike)
    assert_alike("condor", stock, ours)


def look_at_the_ce_at_the_end(trial):
    wait_until(lambda: not trial.site.ce.count(f"JobStatus != {HELD.value}"), "only held copies are left")
    for name, job in trial.grid_jobs():
        copies = job.remote_ads() + job.remote_history()
        trial.views[name, "CE at the end"] = {"statuses": [copy["JobStatus"] for copy in copies]}
        if job.status() == COMPLETED:
            trial.views[name, "figures"] = copied_view(job.ad(), copies[0])


def test_htcondor_ce_jobs_look_as_they_do_under_stock(make_site, cleanup, pki, issuer, gate):
    credentials = {"proxy": pki.proxy().pem, "token": issuer.token()}
    trials = []
    for manager in MANAGERS:
        ce = cleanup.enter_context(
            SecureCe(issuer, "ce", "START = false\nSHADOW_LAZY_QUEUE_UPDATE = false", slots=20)
        )
        config = CLIENT + QUICKLY + fill(shapes.ROUTE, RESOURCE=ce.resource, RULES="")
        trials.append(
            Trial(make_site(manager, config, ces=[ce]), ce.resource, shapes.CONDOR, gate, credentials)
        )
    look_once_at_rest(*trials)
    for trial in trials:
        trial.site.ce.reconfig("START = true")
    run_to_the_end(trials, gate.open)
    for trial in trials:
        look_at_the_ce_at_the_end(trial)
    assert_alike("condor", *trials)
    assert "in.txt: one\ninputs/more.txt: two\n" in trials[1].jobs["files 0"].output()


def description_view(element, path=""):
    """The texts at each path of an XML document. The order of files means nothing."""
    view = {}
    for child in element:
        name = f"{path}/{child.tag.rpartition('}')[2].lower()}"
        texts = description_view(child, name) if len(child) else {name: [steady(child.text or "").strip()]}
        for leaf, found in texts.items():
            view.setdefault(leaf, []).extend(found)
    return {leaf: sorted(texts) if "datastaging" in leaf else texts for leaf, texts in view.items()}


def end_unseen(stock, arc, gate):
    """Stock waits for a minute if it sees a job end before ARC's information system has."""
    running = [job.ad()["GridJobId"] for _, job in stock.grid_jobs() if job.status() == RUNNING]

    def published(copy):
        path = arc.control_file(copy, "xml")
        return path.exists() and re.search("arcrest:(FINISHED|FAILED)", path.read_text())

    managers = processes.select(stock.site.processes(), lambda process: "gridmanag" in process.name())
    with processes.suspended(managers):
        gate.open()
        wait_until(lambda: all(map(published, running)), "ARC publishes the jobs' ends")


def compare_at_arc(arc, gate, *sites):
    credentials = {"proxy": arc.authority.proxy().pem, "token": arc.issuer.token()}
    trials = [Trial(site, arc.resource, shapes.ARC, gate, credentials) for site in sites]
    copies = set()
    for trial in trials:
        for name, job in trial.grid_jobs():
            copy = job.wait_for(RUNNING)["GridJobId"]
            copies.add(copy.split()[-1])
            trial.views[name, "ADL"] = description_view(ElementTree.fromstring(arc.description(copy)))
    run_to_the_end(trials, lambda: end_unseen(trials[0], arc, gate))
    assert_alike("arc", *trials)
    assert "in.txt: one\nmore.txt: two\n" in trials[1].jobs["files 0"].output()
    wait_until(lambda: not copies & arc.jobs().keys(), "ARC has dropped the copies")


@pytest.mark.arc
def test_arc_jobs_look_as_they_do_under_stock(make_site, arc):
    despite_lost_requests(
        partial(compare_at_arc, arc), lambda: [make_site(manager, QUICKLY, ces=0) for manager in MANAGERS]
    )


def directives_view(slurm, copy):
    script = slurm.run("scontrol", "write", "batch_script", number(copy), "-")
    return Counter(steady(line) for line in script.splitlines() if line.startswith("#SBATCH"))


@pytest.mark.slurm
def test_slurm_jobs_look_as_they_do_under_stock(make_site, cleanup, slurm, sshd, pki, gate):
    cleanup.callback(SITE_SCRIPT.write_bytes, SITE_SCRIPT.read_bytes())
    SITE_SCRIPT.write_text('#!/bin/sh\necho "#SBATCH --comment=$Walltime,$CondorCE"\n')
    config = QUICKLY + fill(shapes.ROUTE, RESOURCE=slurm.resource, RULES=shapes.CE_RULES)
    sites = [make_site(manager, config, ces=0) for manager in MANAGERS]
    trials = [Trial(site, slurm.resource, shapes.SLURM, gate, {"proxy": pki.proxy().pem}) for site in sites]
    copies = {}
    for trial in trials:
        for name, job in trial.grid_jobs():
            copy = copies[trial, name] = job.wait_for(RUNNING)["GridJobId"]
            trial.views[name, "sbatch"] = directives_view(slurm, copy)

    def let_jobs_end():
        """Stock does not wait for a cancelled job's wrapper, which works in the job's folder."""
        gate.open()
        for (trial, name), copy in copies.items():
            wait_until(lambda copy=copy: slurm.state(copy) not in ("RUNNING", "COMPLETING"), f"{copy} ends")
            trial.views[name, "CE at the end"] = {"state": slurm.state(copy)}

    run_to_the_end(trials, let_jobs_end)
    assert_alike("batch", *trials)
    assert "#SBATCH --comment=5400,1" in trials[1].views["the router's copy of routed 0", "sbatch"]


def test_a_difference_passes_only_where_the_docs_list_it():
    def found(kind, place, name):
        return differences(kind, {("job", place): {name: "1"}}, {("job", place): {}})

    assert not found("arc", "local ad when held", "gridjobstatus")
    assert found("condor", "local ad when held", "gridjobstatus")
    assert found("arc", "CE ad", "gridjobstatus")
    assert found("arc", "local ad when held", "holdreason")


def test_a_sites_own_choice_of_attributes_is_mirrored_and_a_quiet_job_stays_fresh(make_site, gate):
    knobs = {"CONDORC_ATTRS_TO_COPY": "RemoteHost, SiteNote", "CHIRP_DELAYED_UPDATE_PREFIX": "Pilot*"}
    site = make_site(MANAGERS[1], knobs | {"GRIDMANAGER_JOB_PROBE_INTERVAL": 1}, slots=1)
    (job,) = gate.submit(site)
    job.wait_for(RUNNING)
    for name in ("Unasked", "ChirpEvents", "PilotEvents", "SiteNote"):
        site.ce.run("condor_qedit", job.remote_id(), name, "7")
    ad = job.wait_for(lambda ad: ad.get("SiteNote") == ad.get("PilotEvents") == 7 and "RemoteHost" in ad)
    assert ad["RemoteHost"] == job.remote_ad()["RemoteHost"]
    assert not {"Unasked", "ChirpEvents", "JobStartDate"} & set(ad)
    job.wait_for(lambda later: later["LastRemoteStatusUpdate"] > ad["LastRemoteStatusUpdate"] + 2)
    gate.open()
    assert (job.wait_until_gone()["JobStatus"], job.events()) == (COMPLETED, [0, 27, 1, 5])
