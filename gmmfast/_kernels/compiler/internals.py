"""The names that Numba does not promise to keep. No other module imports them."""

from collections.abc import Iterator
from contextlib import contextmanager

import numba

NEWEST_TESTED = "0.68"
__all__ = ["caching", "compiler_lock", "config", "get_host_cpu_features", "parallel"]


@contextmanager
def relied_on() -> Iterator[None]:
    """Around their use, so that one which has moved gives one error."""
    try:
        yield
    except (AttributeError, ImportError) as error:
        raise ImportError(
            f"gmmfast does not work with Numba {numba.__version__}, whose private names have "
            f"changed ({error}). Upgrade gmmfast, or install 'numba=={NEWEST_TESTED}.*'."
        ) from error


with relied_on():
    from numba.core import caching, config
    from numba.core.codegen import get_host_cpu_features
    from numba.core.compiler_lock import global_compiler_lock as compiler_lock
    from numba.np.ufunc import parallel

    _ = parallel._is_initialized, config.reload_config, config.CPU_NAME, config.CPU_FEATURES
    _ = caching.dumps
