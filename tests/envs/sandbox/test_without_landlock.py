"""The sandbox's own tests, on a kernel that seems to have no Landlock, as under gVisor or on many clusters."""

import subprocess
import sys

from helpers import BIN, ROOT

HIDING = """
import errno, os, sys, seccompy
rules = seccompy.Filter()
for name in ["landlock_create_ruleset", "landlock_add_rule", "landlock_restrict_self", *sys.argv[1].split()]:
    rules.errno(name, errno.ENOSYS)
rules.load()
os.execv(sys.argv[2], sys.argv[2:])
"""
TESTS = ["sandbox/test_sandbox.py", "sandbox/test_grants.py", "repository", "formats/test_other_evaluators.py"]
CHOSEN = "(test_sandbox or test_grants or make or its_cause or a_mode or reads_only) and not limits-"


def without_landlock(*command, also=""):
    return subprocess.run([sys.executable, "-c", HIDING, also, *map(str, command)], capture_output=True, text=True)


def test_a_user_namespace_gives_the_same_guarantees(tmp_path):
    options = ["-q", "-p", "no:cacheprovider", f"--basetemp={tmp_path / 'tests'}", "-k", CHOSEN, "--tb=short"]
    done = without_landlock(BIN / "pytest", *options, *(ROOT / "tests/envs" / name for name in TESTS))
    assert done.returncode == 0, done.stdout[-6000:]


def test_a_machine_with_neither_is_refused():
    done = without_landlock(BIN / "upslope", "score", "circle-packing", also="unshare")
    assert done.returncode == 2 and "no Landlock" in done.stderr and "does not allow user namespaces" in done.stderr
