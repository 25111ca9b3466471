import math
import os
import subprocess
import sys
import textwrap
from contextlib import nullcontext
from pathlib import Path

import checked
import numpy as np
import pytest

from gmmfast._kernels.compiler import workspace

os.environ["MPLBACKEND"] = "Agg"


def pytest_addoption(parser):
    parser.addoption("--checked", action="store_true", help="run the solver as checked Python")


@pytest.fixture(autouse=True)
def _checked_if_asked(request):
    with checked.mode() if request.config.getoption("--checked") else nullcontext():
        yield


def pytest_collection_modifyitems(items):
    for item in items:
        action = "ignore" if item.get_closest_marker("stops_early") else "error"
        item.add_marker(
            pytest.mark.filterwarnings(f"{action}::sklearn.exceptions.ConvergenceWarning")
        )


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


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


@pytest.fixture
def canaries(monkeypatch):
    """Fills the gap after every array of every workspace, and checks them all at the end."""
    made, build = [], workspace.Workspace.__init__

    def guarded(space, blueprint):
        build(space, blueprint)
        for place, (shape, dtype) in space.arrays.items():
            if place >= 0:
                end = space.zero + place + math.prod(shape) * dtype.itemsize
                made.append(space.memory[end : end + workspace.GAP])
                made[-1][:] = 0xFF  # NaN, so that a read shows too

    monkeypatch.setattr(workspace, "GAP", 256)
    monkeypatch.setattr(workspace.Workspace, "__init__", guarded)
    workspace.blueprint_for.cache_clear()
    yield
    workspace.blueprint_for.cache_clear()
    assert made and (np.array(made) == 0xFF).all()
