"""The rules by which a cluster agrees are safe together, and each of them is needed."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.long

MODELS = Path(__file__).parents[1] / "model"
# For each model, the bounds that MCRING_DEEP_MODELS=1 uses in place of its own.
DEEP_BOUNDS = {
    "agreement": ["-DN=3"],
    "fence": ["-DFENCES=2", "-DFLUSHES=3", "-DJOINS=1"],
    "move": ["-DOPERATIONS=4"],
}
DEEP = os.environ.get("MCRING_DEEP_MODELS") == "1"


def build(model, folder):
    """Compiles a verifier that takes the rule to leave out from its environment."""
    for name in (f"{model}.pml", "rules.pml"):
        shutil.copy(MODELS / name, folder)
    bounds = DEEP_BOUNDS[model] if DEEP else []
    for command in (
        ["spin", "-DFROM_ENVIRONMENT", *bounds, "-a", f"{model}.pml"],
        ["gcc", "-w", "-O1", "-DSAFETY", "-DMEMLIM=3000", "-o", "pan", "pan.c"],
    ):
        subprocess.run(command, cwd=folder, check=True)


def verify(folder, without):
    # -E, since a model may end anywhere. -m and -w size the stack and the hash table.
    sizes = ["-m10000000", "-w26"] if DEEP else ["-m100000", "-w20"]
    return subprocess.run(
        ["./pan", "-E", "-n", *sizes],
        cwd=folder,
        env={"WITHOUT": str(without)},
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    ).stdout


# One test for each model, so that parallel workers do not each compile it.
@pytest.mark.parametrize("model", DEEP_BOUNDS)
def test_the_rules_are_safe_and_each_is_needed(model, tmp_path):
    build(model, tmp_path)
    report = verify(tmp_path, without=0)
    print(report)
    assert "errors: 0" in report
    assert not re.search("too small|not completed|MEMLIM|out of memory", report)

    source = (MODELS / f"{model}.pml").read_text()
    rules = dict(re.findall(r"^#define (\w+) (\d+) +/\*", source, re.MULTILINE))
    assert set(rules) == set(re.findall(r"RULE\((\w+)\)", source))
    assert len(set(rules.values())) == len(rules) > 0
    needless = [
        rule for rule in rules if "assertion violated" not in verify(tmp_path, rules[rule])
    ]
    assert not needless
