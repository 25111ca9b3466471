"""`sorted`: a fitted mixture with its components renumbered."""

import copy
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from .inputs import settings
from .inputs.arguments import column_positions
from .storage import attributes


def sorted(self: Any, by: int | str = 0) -> Any:
    """A copy with its components renumbered, so that fits can be compared.

    Parameters
    ----------
    by : int or str, default=0
        The position or name of a column, whose means then rise; or "weights", for the heaviest
        first. The means of each column in turn break ties.

    Returns
    -------
    model : of this class
    """
    check_is_fitted(self)
    mixture, names = attributes.read(self), list(getattr(self, "feature_names_in_", []))
    is_by_weight = isinstance(by, str) and by == "weights" and by not in names
    keys = [-mixture.weights] if is_by_weight else mixture.means.T[column_positions(self, by)]
    order = np.lexsort([*keys, *mixture.means.T, *mixture.deviations().T][::-1])
    model = copy.deepcopy(self)
    own = ["weights_", "means_", "collapsed_", "shrinkage_", "dof_", "weights_init", "means_init"]
    state: Any = vars(model)
    state.update(self._consistent_state())
    if not mixture.layout.is_shared:
        own += *attributes.FORMS, "scales_", "precisions_", "precisions_init"
    state.update({k: np.asarray(state[k])[order] for k in own if state.get(k) is not None})
    attributes.note_assignment(model, None)
    if self.fixed:
        model.fixed = settings.renumbered(self.fixed, mixture, order)
    if (stream := (memory := self._remembered()).stream) and stream.stats:
        memory = memory._replace(stream=stream._replace(stats=stream.stats.take(order)))
    model._remember(memory)
    return model
