"""scikit-learn's warning for a pickle from other versions, which it gives only its own classes."""

import warnings
from typing import Any

from sklearn import base
from sklearn.exceptions import InconsistentVersionWarning

from .. import _version


def _versions() -> dict[str, str]:
    return {
        "_gmmfast_version": f"gmmfast {_version.__version__}",
        "_sklearn_version": base.__version__,
    }


class Versioned(base.BaseEstimator):
    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | _versions()

    def __setstate__(self, state: dict[str, Any]) -> None:
        state, now = dict(state), _versions()
        then = {key: state.pop(key, "gmmfast 0.1.0") for key in now}  # which recorded neither
        if key := next((key for key in now if then[key] != now[key]), None):
            warning = InconsistentVersionWarning(
                estimator_name=type(self).__name__,
                current_sklearn_version=now[key],
                original_sklearn_version=then[key],
            )
            warnings.warn(warning, stacklevel=2)
        super().__setstate__(state)
