"""`make sim`: plays many seeds, and shows the story of one that fails."""

import gc
import multiprocessing
import os
import re
import time
from collections import defaultdict

import click

from tests.sim.seeds import play
from tests.sim.world import BrokenPromiseError

CHUNK = 100
REPORT_EVERY = 5000


def attempt(seed):
    """Returns the seed, the CPU-seconds that it took, and its story if it failed."""
    began, story = time.process_time(), ""
    try:
        play(seed)
    except BrokenPromiseError as error:
        story = str(error)
    except Exception as error:
        error.add_note(f"seed {seed}")
        raise
    return seed, time.process_time() - began, story


def play_all(seeds, processes, keep_going):
    gc.freeze()
    gc.set_threshold(50_000)
    failures, spent = defaultdict(list), 0
    with multiprocessing.get_context("fork").Pool(processes) as pool:
        for count, (seed, cost, story) in enumerate(pool.imap(attempt, seeds, CHUNK), 1):
            spent += cost
            if story and not keep_going:
                raise click.ClickException(story)
            if story:
                complaint = re.sub(r"^seed \d+: job \S+ ", "", story.partition("\n")[0])
                if complaint not in failures:
                    click.echo(f"seed {seed}: {complaint}")
                failures[complaint].append(seed)
            if count % REPORT_EVERY == 0 or count == len(seeds):
                failed = sum(map(len, failures.values()))
                click.echo(f"{count - failed} seeds pass and {failed} fail, in {spent:.0f} CPU-seconds")
    if failures:
        lines = [f"{len(failed):5} {what}: {failed[:6]}" for what, failed in failures.items()]
        raise click.ClickException("\n".join(["these seeds fail:", *lines]))


@click.command()
@click.option("--seeds", default=100_000, type=click.IntRange(1), show_default=True, help="How many to play.")
@click.option("--first", default=0, show_default=True, help="The first seed.")
@click.option("--processes", default=os.cpu_count(), type=click.IntRange(1), help="By default, one a core.")
@click.option("--show", type=int, help="Play only this seed, and print its story.")
@click.option("--keep-going", is_flag=True, help="Go on after a failure, and list the seeds by what failed.")
def main(seeds, first, processes, show, keep_going):
    """Run the daemon's core through the faults that each seed stands for."""
    if show is None:
        play_all(range(first, first + seeds), processes, keep_going)
        return
    try:
        click.echo(play(show).tell())
    except BrokenPromiseError as error:
        raise click.ClickException(str(error)) from None


main()
