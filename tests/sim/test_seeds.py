"""The promises hold through many seeds, and the simulator notices when they do not."""

import pytest
from msgspec.structs import replace

from gridmgr.core.jobs.copies import Copies
from gridmgr.lifecycle import answers, machine, runs, saves
from gridmgr.workers.queue import _Editor
from tests.sim.ces import STYLES
from tests.sim.seeds import play
from tests.sim.world import BrokenPromiseError

SEEDS = 300
AT_ONCE = 100
PATIENCE = 5000


@pytest.mark.parametrize("first", range(0, SEEDS, AT_ONCE))
def test_the_promises_hold(first):
    worlds = map(play, range(first, first + AT_ONCE))
    assert {type(ce) for world in worlds for ce in world.ces.values()} == set(STYLES)


def test_a_seed_gives_the_same_run_every_time():
    stories = [[play(seed).story for seed in range(20)] for _ in range(2)]
    assert stories[0] == stories[1]
    assert len({str(story) for story in stories[0]}) == 20


def staging_before_the_id_is_saved(patch):
    def save(*arguments, real=saves.remote_id, **options):
        whole = real(*arguments, **options)
        return replace(whole, stages=whole.stages[:1]) if whole.provisional else whole

    patch(saves, "remote_id", save)


def a_vanished_job_is_sent_again(patch):
    real = answers._missing
    patch(answers, "_missing", lambda job, missing: real(job, replace(missing, never_started=True)))


def events_are_not_rechecked_after_a_crash(patch):
    real = runs.save_status
    patch(runs, "save_status", lambda *arguments, recheck: real(*arguments, recheck=False))


def an_outage_counts_as_final(patch):
    patch(answers, "_is_final", lambda failure, tries: True)


def copies_are_not_recorded(patch):
    patch(Copies, "flush", lambda self: None)


def the_status_is_written_by_id(patch):
    patch(
        _Editor, "_set_status", lambda self, jobs, status: self._schedd.edit(jobs, "JobStatus", str(status))
    )


def a_removal_waits_for_the_ce(patch):
    real = machine._follow_ad
    patch(machine, "_follow_ad", lambda job, ad, now, grace: real(job, ad, now, 1000))


@pytest.mark.parametrize(
    ("plant", "complaint"),
    [
        (staging_before_the_id_is_saved, "its work is thrown away|runs again"),
        (a_vanished_job_is_sent_again, "its payload runs again, unasked"),
        (events_are_not_rechecked_after_a_crash, "is written twice"),
        (an_outage_counts_as_final, "held for no fault of its own"),
        (copies_are_not_recorded, "nothing is left at the CE"),
        (the_status_is_written_by_id, "a hold or an ending is overwritten"),
        (a_removal_waits_for_the_ce, "past its grace"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_a_planted_bug_is_caught_with_its_seed_and_story(plant, complaint, monkeypatch):
    plant(monkeypatch.setattr)
    with pytest.raises(BrokenPromiseError, match=rf"^seed \d+: job \d+\.\d+: .*({complaint})") as caught:
        for seed in range(PATIENCE):
            play(seed)
    assert "submitted to" in str(caught.value)
    monkeypatch.undo()
    play(seed)
