"""What `summary` returns."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .tables import Cells, Printed, by_component, counted_noun

_LABELS = {"log_likelihood": "log-likelihood", "bic": "BIC", "aic": "AIC", "icl": "ICL"}


@dataclass(frozen=True, repr=False, eq=False)
class MixtureSummary(Printed):
    """A fitted mixture as a table, for a terminal or a notebook.

    Attributes
    ----------
    table : list of dict
        A row for each component, which ``pandas.DataFrame`` takes: ``component``, ``weight``,
        ``rows`` (if known), ``collapsed``, and for each column ``"<name> mean"`` and
        ``"<name> sd"``. With X, also ``mean_posterior``: the component's mean probability among the
        rows that it labels.
    criteria : dict
        Of ``n_parameters``, ``log_likelihood`` (a sum), ``bic``, ``aic`` and ``icl``, those known.
        With X, also ``entropy``, which is 1 - (the labels' entropy) / (n log K), and
        ``smallest_class``, the least share of the rows that a component labels.
    """

    criteria: dict[str, float]
    _title: str
    _components: dict[str, Any]  # see `components_of`
    _names: list[str]
    _rows: np.ndarray | None  # of each component, and then of any noise
    _collapsed: np.ndarray
    _notes: list[str] = field(default_factory=list)
    _posteriors: np.ndarray | None = None

    @property
    def _spread(self) -> str:
        return "sd" if self._components.get("dof") is None else "scale"

    @property
    def table(self) -> list[dict[str, Any]]:
        shown = self._components
        columns = {"component": np.arange(len(shown["weights"])), "weight": shown["weights"]}
        columns |= {} if self._rows is None else {"rows": self._rows}
        columns |= {} if self._posteriors is None else {"mean_posterior": self._posteriors}
        columns |= {} if (dof := shown.get("dof")) is None else {"dof": dof}
        columns["collapsed"] = self._collapsed
        for name, means, sds in zip(
            self._names, shown["means"].T, shown["deviations"].T, strict=True
        ):
            columns |= {f"{name} mean": means, f"{name} {self._spread}": sds}
        return [
            {name: values[k].item() for name, values in columns.items()}
            for k in columns["component"]
        ]

    def _parts(self) -> list[str | Cells]:
        shown = self._components
        rows = self._rows
        notes = list[str]()
        leading: dict[str, Any] = {"weight": [f"{weight:.3f}" for weight in shown["weights"]]}
        if rows is not None:
            leading["rows"] = [f"{count:,.0f}" for count in rows]
        if self._posteriors is not None:
            leading["posterior"] = [f"{mean:.3f}" for mean in self._posteriors]
        if shown.get("dof") is not None:
            leading["dof"] = [f"{dof:.3g}" for dof in shown["dof"]]
        if shown["noise"] is not None:
            count = "" if rows is None else f", or {counted_noun(rows[-1], 'row')}"
            notes.append(f"Noise has weight {shown['noise']:.3f}{count}.")
        if values := [
            f"{v} {self.criteria[k]:,.1f}" for k, v in _LABELS.items() if k in self.criteria
        ]:
            free = self.criteria.get("n_parameters")
            notes.append(
                ", ".join(values if free is None else [counted_noun(free, "parameter"), *values])
            )
        if "entropy" in self.criteria:
            entropy, least = self.criteria["entropy"], self.criteria["smallest_class"]
            notes.append(f"Relative entropy {entropy:.3f}; the smallest class has {least:.1%}.")
        table = by_component(shown, leading, self._names, shown["deviations"])
        return [
            f"{self._title}. Each column shows mean ({self._spread}).",
            *table,
            *notes,
            *self._notes,
        ]
