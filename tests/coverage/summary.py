"""Takes gcovr's JSON on standard input. Prints each folder's share, and lists what never ran."""

import json
import sys
from collections import Counter, defaultdict
from pathlib import Path


def share(counts: Counter[str], kind: str) -> str:
    run, total = counts[kind + " run"], counts[kind]
    return f"{run:>6}/{total:<6}{run / total if total else 1:>6.1%}"


def main(listing: Path) -> None:
    folders: defaultdict[str, Counter[str]] = defaultdict(Counter)
    never_run = []
    for file in sorted(json.load(sys.stdin)["files"], key=lambda file: str(file["file"])):
        path = Path(file["file"])
        text = path.read_text().split("\n")
        for line in file["lines"]:
            if line["gcovr/noncode"]:
                continue
            counts = folders[str(path.parent)]
            counts["lines"] += 1
            counts["lines run"] += line["count"] > 0
            counts["branches"] += len(line["branches"])
            counts["branches run"] += sum(branch["count"] > 0 for branch in line["branches"])
            if line["count"] == 0:
                number = line["line_number"]
                never_run.append(f"{path}:{number}: {text[number - 1].strip()}\n")
    listing.write_text("".join(never_run))

    print(f"{'':14}{'lines':>19}  {'branches':>19}")
    for name, counts in [*sorted(folders.items()), ("all", sum(folders.values(), Counter[str]()))]:
        print(f"{name:14}{share(counts, 'lines')}  {share(counts, 'branches')}")
    print(f"The {len(never_run)} lines that never ran are in {listing}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
