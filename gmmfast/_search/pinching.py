"""Under Student's t, a share of equal rows over nu / (nu + d) pinches a scale down to the floor,
and the likelihood then draws nu down with it."""

import math
from collections.abc import Callable
from dataclasses import replace

from .._em import Fit, Problem, passes
from .._kernels.solver import dof

_LEAST_DOFS = 2.0, 4.0, 8.0, 16.0, 32.0
_PINCHED = 0.01  # directions that the floor holds up: the share's excess over that limit, or more


def unpinched(problem: Problem, fit: Callable[[Problem], Fit]) -> Fit:
    """The least nu doubles until the scale holds. If it never does, the equal rows are a component
    of their own, and the other components set the least nu."""
    first, objective = fit(problem), problem.objective
    tails = objective.tails
    if not tails or tails.kind == dof.FIXED or not _PINCHED <= first.mixture.floored < math.inf:
        return first

    def refit(least: float, kind: int = tails.kind) -> Fit:
        changed = tails._replace(kind=kind, first=max(tails.first, least), least=least)
        return fit(problem._replace(objective=replace(objective, tails=changed)))

    whole = objective.update(passes.overall(problem.source, objective.layout))
    limit = whole.floored + _PINCHED  # a constant column is flat in any fit
    if first.mixture.floored < limit:
        return first
    if refit(_LEAST_DOFS[-1]).mixture.floored < limit:
        held = (least for least in _LEAST_DOFS if refit(least).mixture.floored < limit)
        # Just above the limit, the scale is still far too small.
        return refit(2 * next(held, _LEAST_DOFS[-1]))
    if tails.kind == dof.EACH:
        return first
    each = refit(tails.least, dof.EACH).reviewed(objective)
    assert each.mixture.dof is not None and each.collapsed is not None
    free = each.mixture.dof[~each.collapsed]
    return refit(free.min()) if len(free) else first
