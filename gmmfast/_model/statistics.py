"""Sufficient statistics: what a pass yields, what merges, and all that an update needs."""

from typing import Self

import numpy as np

from .._kernels import StatsRecord, product, taken
from .layout import Layout
from .mixtures import Mixture


class Stats(StatsRecord):
    """Statistics that Python holds. `StatsRecord` describes their fields."""

    def __init__(
        self,
        layout: Layout,
        counts: np.ndarray,
        means: np.ndarray,
        scatters: np.ndarray,
        log_likelihood: float = 0.0,
        noise: float = 0.0,
    ) -> None:
        super().__init__(len(counts), log_likelihood, noise, counts, means, scatters)
        self.layout = layout

    def _replace(self, **values: object) -> Self:
        other = super()._replace(**values)
        other.size = len(other.counts)
        return other

    @classmethod
    def of(cls, record: StatsRecord, layout: Layout) -> "Stats":
        """Take them out of a workspace. Large scatters are not copied."""
        used = slice(record.size)
        arrays = record.counts[used].copy(), record.means[used].copy(), taken(record.scatters[used])
        return cls(layout, *arrays, record.log_likelihood, record.noise)

    @classmethod
    def implied_by(cls, mixture: Mixture, weight: float) -> "Stats":
        """Of rows of this total weight whose moments are exactly the mixture's."""
        layout, counts = mixture.layout, mixture.weights * weight
        scale = layout.rows_behind(counts)
        return cls(
            layout, counts, mixture.means, mixture.covariances * scale, 0.0, mixture.noise * weight
        )

    @property
    def weight(self) -> float:
        """Of all the rows."""
        return float(self.counts.sum()) + self.noise

    def merge(self, other: "Stats") -> "Stats":
        """The statistics of both sets of rows (Chan, Golub and LeVeque's update)."""
        layout, counts = self.layout, self.counts + other.counts
        share = other.counts / np.where(counts > 0, counts, 1)
        step = other.means - self.means
        between = layout.gathered(layout.outer(step) * layout.each(self.counts * share))
        # Stepping from the heavier mean keeps it exact when the other has no weight.
        lighter = (share > 0.5)[:, None]
        means = np.where(lighter, other.means, self.means) + (share[:, None] - lighter) * step
        scatters = self.scatters + other.scatters + between
        log_likelihood = self.log_likelihood + other.log_likelihood
        merged = Stats(layout, counts, means, scatters, log_likelihood, self.noise + other.noise)
        if self.tails is not None and other.tails is not None:
            merged.tails = self.tails + other.tails
        return merged

    def scatters_about(self, means: np.ndarray) -> np.ndarray:
        layout = self.layout
        return self.scatters + layout.gathered(
            layout.outer(self.means - means) * layout.each(self.counts)
        )

    def joined(self, other: "Stats") -> "Stats":
        """These components, and then the other's."""
        return Stats(
            self.layout,
            np.concatenate([self.counts, other.counts]),
            np.concatenate([self.means, other.means]),
            np.concatenate([self.scatters, other.scatters]),
            noise=self.noise,
        )

    def only(self, kept: np.ndarray) -> "Stats":
        """With the other components empty. A shared scatter stays as it is."""
        shares = 1 if self.layout.is_shared else self.layout.each(kept)
        return self._replace(counts=self.counts * kept, scatters=self.scatters * shares)

    def emptied(self, into: int, out_of: int) -> "Stats":
        """With one component's rows given to another."""
        every = np.arange(len(self.counts))
        given = self.take(np.full(len(every), out_of)).only(every == into)
        given = given._replace(
            scatters=given.scatters * (not self.layout.is_shared), log_likelihood=0.0
        )
        return self.only(every != out_of).merge(given)

    def pooled(self) -> "Stats":
        """Of all the components as one."""
        total, heaviest = self.counts.sum(keepdims=True), self.means[self.counts.argmax()]
        mean = heaviest + (self.counts[:, None] * (self.means - heaviest)).sum(0) / total
        offsets = (self.means - mean) * np.sqrt(self.counts)[:, None]
        between = (
            product(offsets.T, offsets)
            if self.layout.is_square
            else self.layout.outer(offsets).sum(0)
        )
        scatter = self.scatters.sum(0) + between
        return self._replace(counts=total, means=mean[None], scatters=scatter[None])

    def scaled(self, factor: float) -> "Stats":
        """As if every row's weight were multiplied by `factor`."""
        counts, scatters = self.counts * factor, self.scatters * factor
        sums = self.log_likelihood * factor, self.noise * factor
        return Stats(self.layout, counts, self.means, scatters, *sums)

    def take(self, components: np.ndarray | slice) -> "Stats":
        """Some components, in a given order. A shared scatter stays as it is."""
        return self._replace(
            tails=None,
            counts=self.counts[components],
            means=self.means[components],
            scatters=self.layout.take(self.scatters, components),
        )

    def narrowed(self, layout: Layout) -> "Stats":
        """With only the part of the scatters that `layout` uses."""
        if layout is self.layout:
            return self
        return self._replace(layout=layout, scatters=layout.narrowed(self.scatters, self.layout))

    def widened(self, layout: Layout) -> "Stats":
        """In a layout by column, as if the rows had no more structure than this one shows."""
        own = self.shared_out()
        (size, d) = self.means.shape
        if own.layout is layout:
            return own
        scatters = (
            own.layout.as_full(own.scatters, size, d)
            if layout.is_square
            else own.scatters * np.ones(d)
        )
        return own._replace(layout=layout, scatters=scatters)

    def shared_out(self) -> "Stats":
        """With a shared scatter divided among the components, by their counts."""
        if not self.layout.is_shared:
            return self
        shares = self.layout.each(self.counts / self.counts.sum())
        return self._replace(layout=self.layout.own, scatters=self.scatters * shares)
