"""The names that Numba does not promise to keep. No other module imports them."""

from collections.abc import Iterator
from contextlib import contextmanager

import numba

NEWEST_TESTED = "0.68"
__all__ = ["compiler_lock", "config", "parallel"]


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
    from numba.core import config
    from numba.core.compiler_lock import global_compiler_lock as compiler_lock
    from numba.np.ufunc import parallel

    _ = parallel._is_initialized, config.reload_config


def most_threads() -> int:
    """That Numba allows the calling thread. Its public call would launch its threading layer."""
    if not parallel._is_initialized:
        return int(config.NUMBA_NUM_THREADS)
    with relied_on():
        return int(parallel._get_num_threads())
