"""Fail if HEAD's hot loop is slower than BASE's, and is so again each time it is measured anew.

    python guard.py BASE

Exit status 1 is a slowdown. 2 is a baseline that does not exist, or a benchmark that cannot run.
"""

import re
import subprocess
import sys
from pathlib import Path

FACTOR = 1.25  # between a shared machine's noise and the 1.5x that must be caught
ATTEMPTS = 3


def run(*command):
    return subprocess.run(
        command,
        cwd=Path(__file__).parent,
        text=True,
        check=False,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )


def slower_workloads(base, names):
    """Run `asv continuous` on these workloads, or on all."""
    pattern = r"hot_loop\.Guard" + (rf".*'({'|'.join(names)})'" if names else "")
    done = run(
        sys.executable,
        "-m",
        "asv",
        "continuous",
        "--interleave-rounds",
        "--show-stderr",
        "--no-only-changed",
        "--factor",
        str(FACTOR),
        "--bench",
        pattern,
        base,
        "HEAD",
    )
    table = [line for line in done.stdout.splitlines() if line.startswith("|")]
    slower = re.findall(r"^\| \+ .*Guard\.time_fit\('(\w+)'\)", done.stdout, re.MULTILINE)
    if not table or "failed" in "".join(table) or (done.returncode and not slower):
        print(done.stdout, "The benchmarks did not run.")
        sys.exit(2)
    print("\n".join(table), flush=True)
    return slower


def main(base):
    found = run("git", "rev-parse", "--verify", "--quiet", f"{base}^{{commit}}")
    if not base or found.returncode:
        print(f"The baseline commit {base!r} is not in this repository.")
        return 2
    names = []
    for _ in range(ATTEMPTS):
        if not (names := slower_workloads(found.stdout.strip(), names)):
            print("No slowdown.")
            return 0
    print(f"Over {FACTOR}x slower than {base} in {ATTEMPTS} runs of {ATTEMPTS}: {', '.join(names)}")
    return 1


if __name__ == "__main__":
    sys.exit(main("".join(sys.argv[1:2])))
