"""make bench [ARGS="SHAPE ... --jobs N"]"""

from pathlib import Path
from shutil import which
from types import SimpleNamespace

import click
from rich.console import Console

from tests.bench import answers, arc, bursts, report, slurm, traffic  # noqa: F401 (a module registers its shapes)
from tests.bench.figures import Limit, Row
from tests.bench.shapes import SHAPES
from tests.lab.plugin import MARKED_PROGRAMS

# A lab that is a view of this machine may lack a server.
HEADLINE = ("latency", "burst", *(name for name in ("arc", "slurm") if which(MARKED_PROGRAMS[name])))
MANAGERS = click.Choice(["gridmgr", "tuned", "stock"])


@click.command()
@click.argument("shapes", nargs=-1, type=click.Choice([*SHAPES, "all"]))
@click.option("--jobs", default=5000, type=click.IntRange(1), help="Jobs in a burst.", show_default=True)
@click.option("--idle-seconds", default=30, type=click.IntRange(1), show_default=True)
@click.option("--manager", default="gridmgr", type=MANAGERS, show_default=True)
@click.option("--peer", default="tuned", type=MANAGERS, show_default=True)
@click.option("--alone", is_flag=True, help="Leave the peer out.")
@click.option("--chart", default="build/bench.svg", type=click.Path(path_type=Path), show_default=True)
def main(shapes, manager, peer, alone, chart, **sizes):
    """Run the same work through gridmgr and the tuned stock gridmanager."""
    console = Console(width=130, highlight=False)
    managers = [manager] if alone or peer == manager else [manager, peer]
    rows = {}
    for shape in SHAPES if "all" in shapes else shapes or HEADLINE:
        for name in managers:
            console.print(f"{shape}, {name}:")
            for figure, value in SHAPES[shape](name, SimpleNamespace(**sizes)):
                row = rows.setdefault(figure, Row(figure, {}))
                title = "a bare client" if isinstance(value, Limit) else figure.title
                console.print(f"  {title}: {report.number(value)} {figure.unit}", style="dim")
                if isinstance(value, Limit):
                    row.limit = value
                else:
                    row.values[name] = value
    console.print(report.table(rows.values(), managers))
    if len(managers) == 2:
        chart.parent.mkdir(parents=True, exist_ok=True)
        report.draw_chart(list(rows.values()), f"{manager} against {peer}, {sizes['jobs']:,} jobs", chart)
        console.print(f"The chart is in {chart}")


if __name__ == "__main__":
    main()
