"""Every pair of a state and an event, under every goal, against the table of moves."""

from itertools import product
from typing import get_args

import pytest

from gridmgr.lifecycle import machine, moves
from gridmgr.lifecycle.job import Contact, Copy, Goal, Hold, Job, State, goal_of
from gridmgr.lifecycle.messages import (
    Admit,
    Event,
    Inspect,
    JudgeExit,
    Leave,
    Notice,
    Noticed,
    Remote,
    Reroute,
    Save,
    Seen,
    Wake,
    Withdraw,
    Withdrawn,
    Yield,
)
from gridmgr.model.ads import Ad, JobStatus
from gridmgr.model.calls import Action, Verdict
from gridmgr.model.failures import Cause, Failure, Severity
from gridmgr.model.remote import (
    Accepted,
    Credential,
    Done,
    Missing,
    Phase,
    RemoteStatus,
    Resource,
    Route,
    Target,
)

S = State
NOW, GRACE = 1000, 300
ID = "condor ce 7.0"
CE = Resource("condor", "condor ce")
ROUTES = [Route(Target(CE, *ids), "local#1.0#1", Credential()) for ids in ((), (ID,), (None, ID))]
STATUSES = [RemoteStatus(ID, phase, phase.name, 5) for phase in Phase]
MISSING = [Missing(ID), Missing(ID, never_started=True)]
FAILURES = [Failure(severity, Cause.REFUSED, "no") for severity in Severity]
EVENTS = {
    Wake: [Wake()],
    Seen: [Seen(news) for news in (*STATUSES, *MISSING, FAILURES[-1])],
    Contact: [Contact(), Contact(down=True), Contact(down=True, silent=True)],
    Reroute: [Reroute()],
    Yield: [Yield()],
    Noticed: [Noticed()],
    Route: [*ROUTES, Route(Target(CE, ID), "local#1.0#1", Credential(), problem=FAILURES[-1])],
    Accepted: [Accepted(ID)],
    Done: [Done()],
    RemoteStatus: STATUSES,
    Missing: MISSING,
    Verdict: [Verdict(action, "because") for action in Action],
    Failure: FAILURES,
    Withdrawn: [Withdrawn()],
}
# What each state waits for: a kind of request, or one request to the CE.
REQUESTS = {
    S.GM_INIT: Inspect,
    S.GM_UNSUBMITTED: Admit,
    S.GM_SUBMIT: Remote.SUBMIT,
    S.GM_STAGE_IN: Remote.STAGE_IN,
    S.GM_RECOVER_POLL: Remote.RECOVER,
    S.GM_HOLD_REMOTE_JOB: Remote.SUSPEND,
    S.GM_RELEASE_REMOTE_JOB: Remote.RESUME,
    S.GM_STAGE_OUT: Remote.STAGE_OUT,
    S.GM_EXIT_POLICY: JudgeExit,
    S.GM_DONE_COMMIT: Remote.CLEAN,
    S.GM_CANCEL: Remote.CANCEL,
    S.GM_CLEAR_REQUEST: Remote.CANCEL,
    **dict.fromkeys(moves.SAVING, Save),
}
LEGAL = [(state, kind) for state in State for kind in EVENTS if kind in moves.ANSWERS[state]]
LEGAL += [(state, kind) for state in State if state is not S.GM_END for kind in EVENTS if kind in moves.NEWS]


def ads():
    yield None
    for status, attrs in product(JobStatus, ({}, {"GridJobId": f'"{ID}"', "GridJobStatus": '"HELD"'})):
        yield Ad.of({"JobStatus": str(status.value), "Managed": '"External"', **attrs})


def jobs(state, ad):
    """With each kind of copy, both before and after it has followed its ad."""
    copies = [
        {"route": ROUTES[0]},
        {"route": ROUTES[0], "admitted": True},
        {"route": ROUTES[2], "admitted": True},
        {"copy": Copy.SPENT},
        {"copy": Copy.UNSURE, "remote_id": ID},
        {"copy": Copy.NONE, "remote_id": ID},
        *({"copy": Copy.LIVE, "remote_id": ID, "remote": status} for status in STATUSES[1:]),
        {"copy": Copy.FETCHED, "remote_id": ID, "remote": STATUSES[4]},
    ]
    for goal, known in product(dict.fromkeys((Goal.RUN, goal_of(ad))), copies):
        yield Job(state=state, goal=goal, inspected=True, goal_logged=True, **{"route": ROUTES[1], **known})


def steps(state, kind):
    for ad, event in product(ads(), EVENTS[kind]):
        for job in jobs(state, ad):
            yield job, machine.step(job, event, ad, NOW, GRACE)


def test_the_table_and_these_tests_know_every_state_and_event():
    assert set(moves.ANSWERS) == set(State)
    assert set(EVENTS) == set(get_args(Event)) == moves.NEWS.union(*moves.ANSWERS.values())
    assert set(REQUESTS) == {state for state, answers in moves.ANSWERS.items() if answers}


@pytest.mark.parametrize("state", State, ids=lambda state: state.name)
def test_an_event_that_the_table_does_not_list_is_illegal(state):
    for kind in EVENTS:
        if (state, kind) not in LEGAL:
            with pytest.raises(moves.IllegalMoveError, match=f"{kind.__name__} in {state.name}"):
                machine.step(Job(state=state, route=ROUTES[1]), EVENTS[kind][0], None, NOW, GRACE)


@pytest.mark.parametrize(
    "state", [state for state in State if state is not S.GM_END], ids=lambda state: state.name
)
def test_a_listed_event_leads_where_the_table_says_with_the_request_that_is_awaited_there(state):
    for kind in [kind for each, kind in LEGAL if each is state]:
        direct = set(moves.targets(state, kind)) - {S.GM_START}
        allowed = direct | (moves.CHOICES if S.GM_START in moves.targets(state, kind) else set())
        reached = set()
        for _, step in steps(state, kind):
            reached.add(after := step.job.state)
            asked = [effect for effect in step.effects if not isinstance(effect, Withdraw | Notice | Leave)]
            still_waits = kind in moves.NEWS and state not in moves.RESTING
            awaited = [REQUESTS[after]] if after in REQUESTS and not still_waits else []
            assert [effect if isinstance(effect, Remote) else type(effect) for effect in asked] == awaited
        assert direct <= reached <= allowed, kind


def test_nothing_is_started_for_a_job_that_is_not_meant_to_run():
    for state, kind in LEGAL:
        if kind not in moves.NEWS:
            for _, step in steps(state, kind):
                if Remote.SUBMIT in step.effects or Remote.RESUME in step.effects:
                    assert step.job.goal is Goal.RUN, (state, kind)


def test_every_choice_can_be_made():
    reached = {step.job.state for _, step in steps(S.GM_START, Wake)}
    reached |= {step.job.state for kind in (Reroute, Yield) for _, step in steps(S.GM_SUBMITTED, kind)}
    reached |= {step.job.state for _, step in steps(S.GM_STAGE_IN, Done)}
    assert reached == moves.CHOICES


def test_a_job_that_is_released_before_its_hold_is_seen_is_checked_again():
    unroutable = Job(state=S.GM_HOLD, inspected=True, hold=Hold(Cause.BAD_JOB, "bad"))
    step = machine.step(unroutable, Done(), Ad.of({"JobStatus": "1"}), NOW, GRACE)
    assert (step.job.state, step.effects) == (S.GM_INIT, (Inspect(),))
