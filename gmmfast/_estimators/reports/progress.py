"""What `verbose` and `progress` show of a fit."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from typing import Any

from ..._em import Fit
from ..._kernels import threads
from ..._search.fit_settings import Listener


def bar(**settings: Any) -> Any:
    """Even a disabled bar fixes multiprocessing's start method, so make one only to show it."""
    from tqdm.auto import tqdm

    return tqdm(**settings)


class _Printer(Listener):
    def __init__(self, model: Any) -> None:
        self.model, self.report = model, self._iterated
        self.iterations: Any = None

    def began(self, attempt: int) -> None:
        self.model._print_verbose_msg_init_beg(attempt)

    @contextmanager
    def starting(self) -> Iterator[None]:
        if not self.model.progress:
            yield
            return
        with (
            bar(desc="start", unit=" passes", miniters=0) as passes,
            threads.watched(passes.update),
        ):
            yield

    def _iterated(self, iteration: int, bound: float, change: float) -> None:
        self.model._print_verbose_msg_iter_end(iteration, change)
        if self.model.progress:
            if self.iterations is None:
                self.iterations = bar(desc="EM", unit=" iterations")
            self.iterations.set_postfix({self.model._bound_name: f"{bound:.6f}"}, refresh=False)
            self.iterations.update()

    def ended(self, fit: Fit) -> None:
        self.close()
        self.model._print_verbose_msg_init_end(fit.bound, fit.converged)

    def close(self) -> None:
        if self.iterations is not None:
            self.iterations.close()
        self.iterations = None


def listening(model: Any) -> AbstractContextManager[Listener]:
    return closing(_Printer(model)) if model.progress or model.verbose else nullcontext(Listener())
