"""`make sim`: plays many seeds, and shows the story of one that fails."""

import gc
import re
import time
from collections import defaultdict

import click

from tests.sim.seeds import play
from tests.sim.world import BrokenPromiseError


@click.command()
@click.option("--seeds", default=1000, show_default=True, help="How many seeds to play.")
@click.option("--first", default=0, show_default=True, help="The first seed.")
@click.option("--show", type=int, help="Play only this seed, and print its whole story.")
@click.option("--keep-going", is_flag=True, help="Go on after a failure, and list the seeds by what failed.")
def main(seeds, first, show, keep_going):
    """Run the daemon's core through the faults that each seed stands for."""
    gc.freeze()
    gc.set_threshold(50_000)
    failures = defaultdict(list)
    for count, seed in enumerate(range(first, first + seeds) if show is None else [show], 1):
        try:
            world = play(seed)
        except BrokenPromiseError as error:
            if not keep_going:
                raise click.ClickException(str(error)) from None
            failures[re.sub(r"^seed \d+: job \S+ ", "", str(error).partition("\n")[0])].append(seed)
        if count % 1000 == 0 or count == seeds:
            failed = sum(map(len, failures.values()))
            click.echo(
                f"{count - failed} seeds pass and {failed} fail, in {time.process_time():.0f} CPU-seconds"
            )
    for what, failed in failures.items():
        click.echo(f"{len(failed):5} {what}: {failed[:6]}")
    if failures:
        raise SystemExit(1)
    if show is not None:
        click.echo(world.tell())


main()
