"""Rewrites the tables in docs/knobs.md from the code: python -m tests.settings.knob_tables"""

import re
from pathlib import Path

from gridmgr.settings import knobs

PAGE = Path(__file__).parents[2] / "docs/knobs.md"


def table(rows):
    lines = ["| Knob | Default | Meaning |", "|---|---|---|"]
    for knob in rows:
        default = f"`{knob.default}`" if "$" in knob.default or "*" in knob.default else knob.default
        lines.append(f"| `{knob.name}`{' †' if knob.by_type else ''} | {default} | {knob.meaning} |")
    return "".join(f"{line}\n" for line in lines)


def updated_page():
    def fresh(match):
        return match[1] + table(getattr(knobs, match[2]))

    return re.sub(
        r"(<!-- made from (\w+) in gridmgr/settings/knobs.py -->\n)(?:\|.*\n)*", fresh, PAGE.read_text()
    )


if __name__ == "__main__":
    PAGE.write_text(updated_page())
