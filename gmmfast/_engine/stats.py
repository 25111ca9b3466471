"""Sufficient statistics: what a pass yields, what merges, and all that an update needs."""

from typing import NamedTuple

import numpy as np

from .mixture import diagonals, per_component


def outer(vectors: np.ndarray, like: np.ndarray) -> np.ndarray:
    """v v' for each row of (K, d), in the per-component layout of `like`."""
    if like.ndim == 3:
        return vectors[:, :, None] * vectors[:, None]
    if like.shape[1] == 1:
        return np.mean(vectors**2, axis=1, keepdims=True)
    return vectors[:, : like.shape[1]] ** 2  # no columns if there are no scatters


class Stats(NamedTuple):
    """Weighted moments of each component's rows, each about its own mean."""

    log_likelihood: float  # sum of w_i log p(x_i)
    doubtful: bool  # some part may have lost accuracy: see `passes.accumulate`
    counts: np.ndarray  # (K,): sum of w_i r_ik
    means: np.ndarray  # (K, d)
    scatters: np.ndarray  # sum of w_i r_ik (x_i - mean_k)(x_i - mean_k)', in a layout's shape

    def merge(self, other: "Stats") -> "Stats":
        """The statistics of both sets of rows (Chan, Golub and LeVeque's update)."""
        counts = self.counts + other.counts
        share = other.counts / np.where(counts > 0, counts, 1)
        step = other.means - self.means
        between = outer(step, self.scatters) * per_component(self.counts * share, self.scatters)
        if len(self.scatters) < len(counts):
            between = between.sum(0, keepdims=True)
        # Stepping from the heavier mean keeps it exact when the other has no weight.
        lighter = (share > 0.5)[:, None]
        means = np.where(lighter, other.means, self.means) + (share[:, None] - lighter) * step
        return Stats(
            self.log_likelihood + other.log_likelihood, self.doubtful or other.doubtful,
            counts, means, self.scatters + other.scatters + between,
        )  # fmt: skip

    def only(self, kept: np.ndarray) -> "Stats":
        """With the other components empty."""
        shares = per_component(kept[: len(self.scatters)], self.scatters)
        return self._replace(counts=self.counts * kept, scatters=self.scatters * shares)

    def emptied(self, into: int, out_of: int) -> "Stats":
        """With one component's rows given to another."""
        every = np.arange(len(self.counts))
        given, rest = self.take(every * 0 + out_of).only(every == into), self.only(every != out_of)
        if len(self.scatters) < len(every):
            given, rest = (
                given._replace(scatters=0 * self.scatters),
                rest._replace(scatters=self.scatters),
            )
        return rest.merge(given._replace(log_likelihood=0.0))

    def pooled(self) -> "Stats":
        """Of all the components as one."""
        total, heaviest = self.counts.sum(keepdims=True), self.means[self.counts.argmax()]
        mean = heaviest + (self.counts[:, None] * (self.means - heaviest)).sum(0) / total
        offsets = (self.means - mean) * np.sqrt(self.counts)[:, None]
        scatter = self.scatters.sum(0) + outer(offsets, self.scatters).sum(0)
        return self._replace(counts=total, means=mean[None], scatters=scatter[None])

    def scaled(self, factor: float) -> "Stats":
        """As if every row's weight were multiplied by `factor`."""
        return self._replace(
            log_likelihood=self.log_likelihood * factor,
            counts=self.counts * factor,
            scatters=self.scatters * factor,
        )

    def take(self, components: np.ndarray) -> "Stats":
        """Some components, in a given order. A pooled scatter stays as it is."""
        pooled = len(self.scatters) < len(self.counts)
        return self._replace(
            counts=self.counts[components],
            means=self.means[components],
            scatters=self.scatters if pooled else self.scatters[components],
        )

    def narrowed(self, layout: str) -> "Stats":
        """With only the part of the scatters that `layout` uses."""
        scatters = self.scatters
        if layout == "tied":
            scatters = scatters.sum(0, keepdims=True)
        elif layout == "diag":
            scatters = np.ascontiguousarray(diagonals(scatters))
        elif layout == "spherical":
            scatters = diagonals(scatters).mean(1, keepdims=True)
        return self._replace(scatters=scatters)
