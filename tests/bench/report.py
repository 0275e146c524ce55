"""The benchmark's table and chart."""

from matplotlib import rc_context
from matplotlib.figure import Figure as Canvas
from rich import box
from rich.table import Column, Table

MET, MISSED = "#2a7f62", "#c8553d"


def number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def table(rows, managers):
    compared = ("ratio", "target") if len(managers) == 2 else ()
    columns = (Column(title, justify="right") for title in (*managers, "bare client", *compared))
    result = Table("figure", "unit", *columns, box=box.MARKDOWN)
    for row in rows:
        cells = [row.figure.title, row.figure.unit, *map(number, row.values.values())]
        cells.append(number(row.limit) if row.limit else "")
        if compared:
            missed = "" if row.met else " missed"
            cells += [f"{row.ratio:.1f}x", f"{row.figure.target:g}x{missed}"]
        result.add_row(*cells)
    return result


def draw_chart(rows, title, path):
    canvas = Canvas(figsize=(9, 1.4 + 0.42 * len(rows)), layout="constrained")
    axes = canvas.subplots()
    titles = [row.figure.title for row in rows]
    ratios = [row.ratio for row in rows]
    targets = [row.figure.target for row in rows]
    colours = [MET if row.met else MISSED for row in rows]
    axes.barh(titles, [ratio - 1 for ratio in ratios], left=1, height=0.6, color=colours)
    axes.scatter(targets, titles, marker="|", s=400, color="black")
    for place, row in enumerate(rows):
        values = " against ".join(map(number, row.values.values()))
        label = f"  {row.ratio:.1f}x: {values} {row.figure.unit}"
        axes.text(1, place, label, transform=axes.get_yaxis_transform(), verticalalignment="center")
    axes.axvline(1, color="grey", linewidth=1)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set(title=title, xlabel="times better (a black tick is the target)")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "gridmgr"}):
        canvas.savefig(path, metadata={"Date": None})
