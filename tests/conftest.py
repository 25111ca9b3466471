import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

os.environ["MPLBACKEND"] = "Agg"


def pytest_collection_modifyitems(items):
    for item in items:
        action = "ignore" if item.get_closest_marker("stops_early") else "error"
        item.add_marker(
            pytest.mark.filterwarnings(f"{action}::sklearn.exceptions.ConvergenceWarning")
        )


@pytest.fixture
def python():
    """Run a script in a fresh interpreter, and return what it printed."""

    def run(script, *arguments, cwd=None, **environment):
        path = os.pathsep.join([str(Path(__file__).parent), environment.pop("PYTHONPATH", "")])
        done = subprocess.run(
            [sys.executable, "-c", textwrap.dedent(script), *map(str, arguments)],
            env=os.environ | {"PYTHONPATH": path} | environment,
            capture_output=True,
            text=True,
            timeout=280,
            cwd=cwd,
            check=False,
        )
        assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
        return done.stdout.strip()

    return run
