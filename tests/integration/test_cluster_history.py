"""Short runs of the history checker on a cluster, and proof that it finds a rule left out."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = [pytest.mark.needs("dump"), pytest.mark.long]

TESTS = Path(__file__).parents[1]


def check(program, options, directory):
    return subprocess.run(
        [sys.executable, TESTS / "history" / "check_cluster.py", "--mcring", program, *options],
        env={**os.environ, "PYTHONPATH": str(TESTS / "integration"), "TMPDIR": directory},
        stdout=subprocess.PIPE,
        text=True,
    )


@pytest.mark.threaded
@pytest.mark.parametrize(
    "options",
    [
        "--actions=debts,outages --lease=3",
        "--actions=handovers,outages --lease=3 --zones=2 --proxies=3 --etcd-nodes=1",
    ],
)
def test_no_reply_is_stale_while_members_fail_in_outages_and_resizes(binary, options, tmp_path):
    result = check(binary, ["--seconds=8", "--seed=1", *options.split()], tmp_path)
    assert result.returncode == 0, result.stdout


def test_a_coordinator_that_forgives_a_dead_members_debts_is_caught(binary, tmp_path):
    """The run ends at its first finding."""
    forgiving = binary.parents[1] / "tests" / "mcring-forgiving"
    options = "--seconds=120 --seed=2 --actions=debts --lease=3 --proxies=3 --etcd-nodes=1"
    result = check(forgiving, options.split(), tmp_path)
    assert result.returncode == 1
    assert "in faults: a stale " in result.stdout, result.stdout
