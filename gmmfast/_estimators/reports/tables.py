"""Tables for a terminal and for a notebook."""

import html
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._model import Mixture
from ..storage.storable import Pickled

Cells = list[list[str]]  # by line; the first is the head
_WIDTH = 100  # characters, past which a table's columns go on below
_MOST_COLUMNS, _MOST_COMPONENTS = 8, 20  # that a printed model shows


def _text(cells: Cells) -> str:
    """Each block of columns repeats the first."""
    widths, blocks = [max(map(len, column)) for column in zip(*cells, strict=True)], [[0]]
    for j in range(1, len(widths)):
        if len(blocks[-1]) > 1 and sum(widths[i] + 2 for i in blocks[-1]) + widths[j] > _WIDTH:
            blocks.append([0])
        blocks[-1].append(j)
    return "\n\n".join(
        "\n".join("  ".join(line[j].rjust(widths[j]) for j in block).rstrip() for line in cells)
        for block in blocks
    )


def _html(part: str | Cells) -> str:
    if isinstance(part, str):
        return f"<p>{html.escape(part)}</p>"
    lines = (
        "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in line)
        for tag, line in zip(["th", *["td"] * len(part)], part, strict=False)
    )
    return "<table>" + "".join(f"<tr>{line}</tr>" for line in lines) + "</table>"


def components_of(mixture: Mixture) -> dict[str, Any]:
    """What a report shows, as plain values."""
    shown = {"weights": mixture.weights, "means": mixture.means, "deviations": mixture.deviations()}
    return shown | {"noise": mixture.noise or None, "dof": mixture.dof}


class Printed(Pickled):
    """Shows itself as sentences and tables."""

    def _parts(self) -> list[str | Cells]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return "\n".join(part if isinstance(part, str) else _text(part) for part in self._parts())

    def _repr_html_(self) -> str:
        return "".join(map(_html, self._parts()))


def _with_spread(value: float, spread: float, unit: float) -> str:
    """With the decimals that give `unit` two or three digits."""
    decimals = 1 - int(np.floor(np.log10(unit / 3)))
    if -5 < decimals < 7:
        return f"{value:z.{max(decimals, 0)}f} ({spread:.{max(decimals, 0)}f})"
    return f"{value:z.{min(int(np.log10(abs(value) / unit + 1)) + 2, 15)}e} ({spread:.1e})"


def with_spreads(values: np.ndarray, spreads: np.ndarray) -> list[str]:
    """Cells of "value (spread)" with the same decimals, unless a spread is far below the rest."""
    typical = np.median(spreads) or spreads.max() or np.abs(values).max() or 1.0
    units = np.where((spreads > 0) & (spreads < typical / 10), spreads, typical)
    return list(map(_with_spread, values, spreads, units))


def by_component(
    components: dict[str, Any],
    leading: dict[str, Sequence[Any]],
    names: Sequence[str],
    spreads: np.ndarray,
) -> list[str | Cells]:
    """A line for each of the heaviest components: its `leading` values, then its first columns."""
    means = components["means"]
    (size, d) = spreads.shape
    shown = np.sort(np.argsort(-components["weights"], kind="stable")[:_MOST_COMPONENTS])
    columns = [["component", *map(str, shown)]]
    columns += ([name, *(str(values[k]) for k in shown)] for name, values in leading.items())
    for j in range(min(d, _MOST_COLUMNS)):
        columns.append([names[j], *with_spreads(means[shown, j], spreads[shown, j])])
    notes = [f"The {len(shown)} heaviest of {size} components are shown."] * (size > len(shown))
    notes += [f"The first {_MOST_COLUMNS} of {d} columns are shown."] * (d > _MOST_COLUMNS)
    return [list(map(list, zip(*columns, strict=True))), *notes]


def counted_noun(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'s' * (round(count) != 1)}"
