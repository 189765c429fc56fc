"""Makes the man pages from docs/, with lowdown. Usage: manual.py DIRECTORY"""

import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

DOCS = Path(__file__).parents[1] / "docs"


class Page(NamedTuple):
    name: str
    section: int
    summary: str
    source: str
    see_also: str


PAGES = [
    Page("mcring", 1, "memcached routing proxy", "commands.md", "**mcring.yaml**(5)"),
    Page("mcring.yaml", 5, "configuration of mcring", "configuration.md", "**mcring**(1)"),
]


def table_as_list(table: re.Match[str]) -> str:
    """The tables are too wide for a terminal, so each row becomes a term and its definition."""
    titles, _, *rows = (
        [cell.strip().replace(r"\|", "|") for cell in re.split(r"(?<!\\)\|", line)[1:-1]]
        for line in table[0].splitlines()
    )
    items = []
    for term, *cells in rows:
        labelled = [
            cell if len(cells) == 1 or title == "Meaning" else f"{title}: {cell.rstrip('.')}."
            for title, cell in zip(titles[1:], cells)
            if cell
        ]
        items.append(f"{term}\n: {' '.join(labelled)}\n")
    return "\n".join(items)


def markdown(page: Page) -> str:
    text = (DOCS / page.source).read_text().partition("\n")[2]
    text = re.sub(r"\[([^][]+)\]\([^)]+\)", r"\1", text)
    text = re.sub(r"(?m)(^\|.*\n)+", table_as_list, text)
    text = re.sub(r"(?m)^## (.*)", lambda title: f"# {title[1].upper()}", text)
    text = re.sub(r"(?m)^### ", "## ", text)
    return (
        f"# NAME\n\n{page.name} - {page.summary}\n\n# DESCRIPTION\n{text}\n"
        "# FILES\n\n*/etc/mcring/mcring.yaml*\n: The configuration of the systemd service.\n\n"
        "*/var/lib/mcring*\n: The state that the service keeps across restarts.\n\n"
        "*/usr/share/doc/mcring*\n: The rest of the manual, and examples.\n\n"
        f"# SEE ALSO\n\n{page.see_also}, **memcached**(1)\n"
    )


def main(directory: Path) -> None:
    for page in PAGES:
        output = directory / f"{page.name}.{page.section}"
        heading = [f"-Mtitle={page.name.upper()}", f"-Msection={page.section}", "-Msource=mcring"]
        subprocess.run(
            ["lowdown", "-s", "-Tman", "--out-no-smarty", *heading, "-o", str(output)],
            input=markdown(page).encode(),
            check=True,
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
