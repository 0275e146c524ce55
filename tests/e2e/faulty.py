"""gridmgr with two faults planted in its lifecycle, each for the jobs whose attribute `Fault` names it."""

from msgspec.structs import replace

from gridmgr.__main__ import main
from gridmgr.lifecycle import machine
from gridmgr.lifecycle.job import Copy, Goal, State
from gridmgr.lifecycle.messages import Remote, Step

sound_choice = machine.choose


def choose(job, ad, now):
    fault = ad.string("Fault") if ad and job.goal is Goal.RUN else None
    if fault == "no gahp":
        return Step(replace(job, state=State.GM_CLEAR_REQUEST, route=None), (Remote.CANCEL,))
    if fault == "exception" and job.copy is Copy.LIVE:
        raise ZeroDivisionError("planted")
    return sound_choice(job, ad, now)


if __name__ == "__main__":
    machine.choose = choose
    main(prog_name="gridmgr")
