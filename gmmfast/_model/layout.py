"""How covariances are stored, and with them precision factors and scatters.

Shared axes keep length one, so they broadcast, and code that only indexes needs no flag.
"""

from dataclasses import dataclass

import numpy as np

from .._kernels import Floor, product
from .._kernels.compiler.jit import Kernel
from .._kernels.passes import densities, gaps, moments
from .._kernels.passes.densities import Density
from .._kernels.passes.moments import Moments
from .._kernels.solver.cholesky import Factored, factorise, update_diagonal, update_full

ILL_DEFINED = (
    "Fitting the mixture model failed because some components have ill-defined empirical "
    "covariance (for instance caused by singleton or collapsed samples). Try to decrease the "
    "number of components, increase reg_covar, or scale the input data."
)


_GROUP_ELEMENTS = 1 << 18  # inside a second-level cache


def groups(matrices: np.ndarray) -> list[slice]:
    """Of components, such that the temporary arrays for each are small."""
    step = max(_GROUP_ELEMENTS // matrices[0].size, 1)
    return [slice(first, first + step) for first in range(0, len(matrices), step)]


class IllDefinedError(ValueError):
    """A covariance is not positive definite."""


@dataclass(frozen=True, eq=False, repr=False)
class Layout:
    name: str  # scikit-learn's
    density: Density
    moments: Moments  # that give each component a scatter of this kind
    is_square: bool = False  # matrices (K, d, d); otherwise diagonals (K, d)
    is_shared: bool = False  # one for all components
    is_round: bool = False  # one number for all columns

    def __reduce__(self) -> str:
        return self.name.upper()

    def __repr__(self) -> str:
        return self.name.upper()

    @property
    def own(self) -> "Layout":
        """The layout that gives each component its own."""
        return FULL if self.is_shared else self

    @property
    def by_column(self) -> "Layout":
        """The layout that gives each component and each column its own."""
        return FULL if self.is_square else DIAG

    @property
    def row_wise(self) -> gaps.RowWiseStages:
        """The stages for rows with gaps."""
        return gaps.FULL_STAGES if self.is_square else gaps.DIAGONAL_STAGES

    @property
    def diagonal(self) -> "Layout":
        return DIAG

    @property
    def update(self) -> Kernel:
        """The kernel that factorises."""
        return update_full if self.is_square else update_diagonal

    def take(self, matrices: np.ndarray, components: np.ndarray | slice) -> np.ndarray:
        """Those of some components, in a given order. A shared one stays as it is."""
        return matrices if self.is_shared else matrices[components]

    def identity(self, d: int) -> np.ndarray:
        """One component's, in scikit-learn's shape."""
        return np.eye(d) if self.is_square else np.ones(self.public_shape(1, d)[1:])

    def rows_behind(self, counts: np.ndarray) -> np.ndarray:
        """Each matrix's count, shaped to multiply it."""
        return self.each(self.gathered(counts))

    def quadratic(self, matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        """v' M v, for matrices (K, ...) and vectors (..., K, m, d)."""
        return (
            (vectors @ matrices if self.is_square else vectors * matrices[:, None]) * vectors
        ).sum(-1)

    def width(self, d: int) -> int:
        """Of a diagonal."""
        return 1 if self.is_round else d

    def shape(self, n_components: int, d: int) -> tuple[int, ...]:
        return (1 if self.is_shared else n_components, self.width(d), *[d] * self.is_square)

    def public_shape(self, n_components: int, d: int) -> tuple[int, ...]:
        """scikit-learn's, which lacks the shared axis."""
        shape = self.shape(n_components, d)
        return shape[self.is_shared : 1 if self.is_round else None]

    def strides(self, d: int) -> tuple[int, int]:
        """In elements: between components, and along a diagonal."""
        if self.is_square:
            return 0 if self.is_shared else d * d, d + 1
        return self.width(d), 0 if self.is_round else 1

    def diagonals(self, matrices: np.ndarray) -> np.ndarray:
        """A view, which can be written if the matrices can."""
        return np.einsum("kii->ki", matrices) if self.is_square else matrices

    def as_full(self, matrices: np.ndarray, n_components: int, d: int) -> np.ndarray:
        square = matrices if self.is_square else matrices[:, :, None] * np.eye(d)
        return np.broadcast_to(square, (n_components, d, d))

    def columns(self, matrices: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The part for some columns."""
        if self.is_square:
            return matrices[:, columns[:, None], columns]
        return matrices if self.is_round else matrices[:, columns]

    def each(self, values: np.ndarray) -> np.ndarray:
        """Values of shape (K,), shaped to multiply matrices."""
        return values[:, None, None] if self.is_square else values[:, None]

    def gathered(self, values: np.ndarray) -> np.ndarray:
        """Components' counts or scatters, summed if they share one matrix."""
        return values.sum(0, keepdims=True) if self.is_shared else values

    def outer(self, vectors: np.ndarray) -> np.ndarray:
        """v v' for each row of (K, d)."""
        if self.is_square:
            return vectors[:, :, None] * vectors[:, None]
        return self.on_diagonal(vectors**2)

    def on_diagonal(self, values: np.ndarray) -> np.ndarray:
        """Values of shape (K, d), as a diagonal holds them."""
        return values.mean(1, keepdims=True) if self.is_round else values

    def narrowed(self, scatters: np.ndarray, source: "Layout") -> np.ndarray:
        """The part of scatters in a wider layout that this one keeps."""
        if self.is_square:
            return self.gathered(scatters)
        return self.on_diagonal(source.diagonals(scatters).copy())

    def squared(self, factors: np.ndarray, is_upper: bool = True) -> np.ndarray:
        """U U'."""
        is_matrix = self.is_square and factors.shape[1] > 1
        return product(factors, factors.mT, is_upper) if is_matrix else factors**2

    def precision_diagonals(self, factors: np.ndarray) -> np.ndarray:
        return np.einsum("kij,kij->ki", factors, factors) if self.is_square else factors**2

    def log_dets(self, factors: np.ndarray, d: int) -> np.ndarray:
        """Of each covariance, from its precision factor."""
        return -2 * d * np.log(self.diagonals(factors)).mean(1)

    def traces(self, factors: np.ndarray, scatters: np.ndarray, d: int) -> np.ndarray:
        """Of precision @ scatter."""
        products = (self.squared(factors) * scatters).reshape(len(scatters), -1)
        return products.sum(1) * (d / self.width(d))

    def factorise(
        self, scatters: np.ndarray, counts: np.ndarray | None = None, floor: Floor | None = None
    ) -> Factored:
        """scatter / count, regularised, and its precision factor. See `update.Update`."""
        counts = np.ones(len(scatters)) if counts is None else counts
        return factorise(self.update, scatters, counts, floor or Floor(np.zeros(len(scatters[0]))))

    def inverse_factors(self, matrices: np.ndarray) -> np.ndarray:
        """Upper triangular U with U U' = inverse(matrix)."""
        if not (found := self.factorise(matrices)).is_definite:
            raise IllDefinedError(ILL_DEFINED)
        return found.factors

    def is_symmetric(self, matrices: np.ndarray) -> bool:
        """To float32's precision, in the units of each pair of columns."""
        if not self.is_square or matrices.tobytes() == matrices.swapaxes(1, 2).tobytes():
            return True
        units = self.outer(np.sqrt(np.abs(self.diagonals(matrices))))
        return bool((np.abs(matrices - matrices.swapaxes(1, 2)) <= 1e-5 * units).all())


FULL = Layout("full", densities.FULL_DENSITY, moments.FULL_MOMENTS, is_square=True)
TIED = Layout("tied", densities.TIED_DENSITY, moments.FULL_MOMENTS, is_square=True, is_shared=True)
DIAG = Layout("diag", densities.DIAGONAL_DENSITY, moments.DIAGONAL_MOMENTS)
SPHERICAL = Layout(
    "spherical", densities.SPHERICAL_DENSITY, moments.SPHERICAL_MOMENTS, is_round=True
)
