import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

from gmmfast._kernels.compiler import workspace

os.environ["MPLBACKEND"] = "Agg"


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


def clear_blueprints():
    for name, module in list(sys.modules.items()):
        if name.startswith("gmmfast.") and hasattr(module, "_blueprint"):
            module._blueprint.cache_clear()


@pytest.fixture
def canaries(monkeypatch):
    """Fills the gap after every array of every workspace, and checks them all at the end."""
    made, build = [], workspace.Blueprint.build

    def guarded(blueprint):
        space = build(blueprint)
        gaps = [space.view(end, (workspace.GAP,), np.uint8) for _, end in blueprint.arrays]
        for gap in gaps:
            gap[:] = 0xFF  # NaN, so that a read shows too
        made.extend(gaps)
        return space

    monkeypatch.setattr(workspace, "GAP", 256)
    monkeypatch.setattr(workspace.Blueprint, "build", guarded)
    clear_blueprints()
    yield
    clear_blueprints()
    assert made and (np.array(made) == 0xFF).all()
