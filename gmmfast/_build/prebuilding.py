"""setuptools' build, with the kernels compiled for this machine's CPU put in the wheel.

Their file names hold a digest of the CPU, so another CPU ignores them and compiles its own.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path
from typing import Any

from setuptools.build_meta import *  # noqa: F403
from setuptools.command.build_py import build_py

# Two processes compile them all in half the time. Each skips what the other has finished.
_SCRIPTS = [
    "import gmmfast; gmmfast.precompile(['float64', 'int64'])",
    "import gmmfast; gmmfast.precompile(['float32', 'uint8'])",
]


def get_requires_for_build_wheel(config_settings: Any = None) -> list[str]:
    """The kernels are found by running fits, so the build needs what the package needs."""
    return tomllib.loads(Path("pyproject.toml").read_text("utf-8"))["project"]["dependencies"]


class BuildWithKernels(build_py):
    def run(self) -> None:
        super().run()
        if self.editable_mode:
            return
        prebuilt = Path(self.build_lib, "gmmfast", "_kernels", "compiler", "prebuilt")
        shutil.rmtree(prebuilt, ignore_errors=True)
        with tempfile.TemporaryDirectory() as cache:
            env = os.environ | {"NUMBA_CACHE_DIR": cache}
            commands = ([sys.executable, "-B", "-c", script] for script in _SCRIPTS)
            for process in [subprocess.Popen(c, env=env, cwd=self.build_lib) for c in commands]:
                process.wait()  # what a failure leaves out is compiled at its first use
            prebuilt.mkdir()
            for kernel in Path(cache).glob("*/*.o"):
                shutil.copy(kernel, prebuilt)
