"""The table of legal moves. It checks every step, and draws the diagram in the docs."""

from typing import get_args

from gridmgr.lifecycle.job import State
from gridmgr.lifecycle.messages import News, Withdrawn
from gridmgr.model.calls import Verdict
from gridmgr.model.failures import Failure
from gridmgr.model.remote import Accepted, Done, Missing, RemoteStatus, Route


class IllegalMoveError(Exception):
    pass


S = State
_BACK = (S.GM_START,)
_SAVING: dict[type, tuple[State, ...]] = {Done: _BACK, Failure: _BACK}
_ASKING: dict[type, tuple[State, ...]] = {Failure: _BACK, Withdrawn: _BACK}

# The answers that each state waits for, and where each may lead.
ANSWERS: dict[State, dict[type, tuple[State, ...]]] = {
    S.GM_START: {},
    S.GM_INIT: {**_ASKING, Route: _BACK},
    S.GM_UNSUBMITTED: {Withdrawn: _BACK, Done: _BACK},
    S.GM_SAVE_SANDBOX_ID: {**_SAVING, Done: (S.GM_SUBMIT, S.GM_START)},
    S.GM_SUBMIT: {**_ASKING, Accepted: (S.GM_SUBMIT_SAVE,)},
    S.GM_SUBMIT_SAVE: {**_SAVING, Done: (S.GM_STAGE_IN, S.GM_START)},
    S.GM_STAGE_IN: {**_ASKING, Done: _BACK},
    S.GM_STATUS_SAVE: _SAVING,
    S.GM_SUBMITTED: {},
    S.GM_RECOVER_POLL: {**_ASKING, RemoteStatus: _BACK, Missing: _BACK},
    S.GM_HOLD_REMOTE_JOB: {**_ASKING, RemoteStatus: _BACK, Missing: _BACK},
    S.GM_RELEASE_REMOTE_JOB: {**_ASKING, Done: _BACK},
    S.GM_STAGE_OUT: {**_ASKING, Done: _BACK},
    S.GM_EXIT_POLICY: {**_ASKING, Verdict: (S.GM_DONE_SAVE, S.GM_START)},
    S.GM_DONE_SAVE: _SAVING,
    S.GM_DONE_COMMIT: {**_ASKING, Done: _BACK},
    S.GM_CANCEL: {**_ASKING, Done: _BACK},
    S.GM_CLEAR_REQUEST: {**_ASKING, Done: _BACK},
    S.GM_CLEAR_SAVE: _SAVING,
    S.GM_HOLD: _SAVING,
    S.GM_WAIT: {},
    S.GM_HAND_BACK: {**_SAVING, Done: (S.GM_END, S.GM_HAND_BACK, S.GM_START)},
    S.GM_DELETE: {},
    S.GM_END: {},
}

# News may come in any state. It moves only a job that waits for no answer, and then to GM_START.
NEWS = frozenset(get_args(News))
RESTING = frozenset({S.GM_START, S.GM_SUBMITTED, S.GM_WAIT, S.GM_DELETE})
SENDING = frozenset({S.GM_SAVE_SANDBOX_ID, S.GM_SUBMIT, S.GM_SUBMIT_SAVE, S.GM_STAGE_IN})

# GM_START chooses from what is true now. It never enters the middle of a submission or of an exit.
CHOICES = frozenset(State) - {S.GM_START, S.GM_SUBMIT_SAVE, S.GM_STAGE_IN, S.GM_DONE_SAVE}

SAVING = frozenset(
    state for state, answers in ANSWERS.items() if Failure in answers and Withdrawn not in answers
)

# These talk to the CE, through a worker with the job's credential: stock's gahp.
NEEDS_GAHP = frozenset(
    {
        S.GM_UNSUBMITTED,
        S.GM_SUBMIT,
        S.GM_STAGE_IN,
        S.GM_RECOVER_POLL,
        S.GM_HOLD_REMOTE_JOB,
        S.GM_RELEASE_REMOTE_JOB,
        S.GM_STAGE_OUT,
        S.GM_DONE_COMMIT,
        S.GM_CANCEL,
        S.GM_CLEAR_REQUEST,
    }
)


def targets(state: State, event: type) -> tuple[State, ...]:
    """Where an event of this type may take a job. Raises IllegalMoveError if it may not come at all."""
    if event in NEWS and state is not S.GM_END:
        return _BACK if state in RESTING else (state,)
    try:
        return ANSWERS[state][event]
    except KeyError:
        raise IllegalMoveError(f"{event.__name__} in {state.name}") from None


def check(before: State, after: State, allowed: tuple[State, ...] | frozenset[State], *, gahp: bool) -> None:
    if after not in allowed:
        raise IllegalMoveError(f"{before.name} to {after.name}")
    if not gahp and after in NEEDS_GAHP:
        raise IllegalMoveError(f"{after.name} with no gahp")


def diagram() -> str:
    """Mermaid text. Returns to GM_START on a failure or a withdrawal are left out: all states have them."""
    lines = ["stateDiagram-v2", "    direction LR", "    [*] --> GM_START"]
    for state in State:
        if state in CHOICES:
            lines.append(f"    GM_START --> {state.name}")
        if state in RESTING and state is not S.GM_START:
            lines.append(f"    {state.name} --> GM_START: news")
        for after in State:
            events = [e.__name__ for e, to in ANSWERS[state].items() if after in to and e not in _ASKING]
            if events:
                lines.append(f"    {state.name} --> {after.name}: {', '.join(events)}")
    return "\n".join([*lines, "    GM_END --> [*]"])
