"""Edits to a real schedd."""

import classad2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gridmgr.model.calls import Edit, EditQueue
from gridmgr.model.constraints import among
from gridmgr.workers import queue
from tests.lab.job import HELD
from tests.lab.site import Site

IDS = st.tuples(st.integers(1, 4), st.integers(0, 6))


@given(st.sets(IDS, min_size=1), IDS)
def test_the_constraint_matches_exactly_its_jobs(jobs, other):
    constraint = classad2.ExprTree(among(jobs))
    for cluster, proc in (*jobs, other):
        assert constraint.eval(classad2.ClassAd({"ClusterId": cluster, "ProcId": proc})) == (
            (cluster, proc) in jobs
        )


@pytest.mark.parametrize("version", [None, "23.9.6"])
def test_a_refusal_stops_only_that_jobs_edits_and_a_users_hold_stands(lab, monkeypatch, version):
    with Site(None, ces=0, version=version) as site:
        plain, held, garbled = site.submit_many(3, resource="condor a b")
        held.hold()
        location = {"MyAddress": site.local.schedd_address(), "CondorVersion": "", "MyType": "Scheduler"}
        monkeypatch.setattr(queue, "_location", lambda: classad2.ClassAd(location))
        everyone = [plain.id, "9.9", held.id, garbled.id]
        edits = [
            Edit([garbled.id], "Bad", "1 +"),
            Edit(everyone, "Path", '"C:\\"'),
            Edit(everyone, "JobStatus", "2"),
            Edit([held.id], "JobStatus", "4"),
        ]
        assert set(queue.edit_queue(EditQueue(edits), None)) - {"9.9"} == {garbled.id}
        assert (plain.status(), plain.ad()["Path"]) == (2, "C:\\")
        assert held.status() == HELD
        assert garbled.status() == 1 and "Bad" not in garbled.ad()
