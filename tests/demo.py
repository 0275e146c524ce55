"""make demo: healthy jobs finish on real daemons while a poisoned one beside them is held."""

from rich.console import Console
from rich.live import Live
from rich.table import Table
from rich.text import Text

from tests.lab.job import COMPLETED, HELD, Status
from tests.lab.site import Site
from tests.lab.waiting import wait_until

POISON = '+GridJobId = "x"'
PAYLOAD = "#!/bin/sh\nsleep $((2 + $1))\necho task $1 ran in $_CONDOR_SLOT\n"
STYLES = {COMPLETED: "green", HELD: "red"}

console = Console(highlight=False, markup=False)


def queue_table(jobs, ads):
    table = Table("job", "status", "at the CE", "output or hold reason")
    for job, ad in zip(jobs, ads, strict=True):
        status = Status(ad["JobStatus"])
        detail = job.output().strip() if status == COMPLETED else ad.get("HoldReason", "")
        cells = (job.id, status.name.lower(), ad.get("GridJobStatus") or "", detail)
        table.add_row(*(Text(str(cell)) for cell in cells), style=STYLES.get(status))
    return table


def watch(ending, others):
    """Show the jobs until each of `ending` is completed or held."""
    jobs = ending + others
    with Live(console=console) as live:

        def settled():
            ads = [job.ad() for job in jobs]
            live.update(queue_table(jobs, ads))
            return all(ad["JobStatus"] in (COMPLETED, HELD) for ad in ads[: len(ending)])

        wait_until(settled, "the jobs are completed or held", interval=0.5)
    if not console.is_terminal:
        console.line()


def main():
    console.print("Starting a local HTCondor pool, a CE and gridmgr ...", style="bold")
    with Site() as site:
        console.print(
            f"\nalice submits a job with {POISON}, five healthy ones, and one of 8 cores.", style="bold"
        )
        console.print("That first job keeps the stock gridmanager crashing, and none of her jobs finish.")
        poisoned = site.submit(POISON, script=PAYLOAD)
        healthy = site.submit_many(5, script=PAYLOAD)
        wide = site.submit("request_cpus = 8", script=PAYLOAD)
        watch([poisoned, *healthy], [wide])
        for arguments in (["status"], ["why", poisoned.id], ["why", wide.id]):
            console.print(f"\n$ gridmgr {' '.join(arguments)}", style="bold")
            console.print(site.cli(*arguments, env={"COLUMNS": str(console.width)}).stdout, end="")
        assert poisoned.status() == HELD, poisoned.summary()
        for job in healthy:
            assert job.status() == COMPLETED, job.summary()


if __name__ == "__main__":
    main()
