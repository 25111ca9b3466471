"""Where a slab keeps its sums."""

# First its log-likelihood in bits; the pairs of tile and component that were computed, and
# that mattered, if it was pruned; the noise's count; padding; and then each component's.
LIKELIHOOD, COMPUTED, MATTERED, NOISE, SLAB_HEADER = 0, 1, 2, 3, 8
# Orders of moments: counts and means, with the trace, the diagonal or all of the scatter.
MEANS, SPHERICAL, DIAGONAL, FULL = range(4)
# A component's sums. KEPT counts the rows that were not negligible. The first moments start on a
# cache line, and the second follow them.
COUNT, TRACE, KEPT, UNUSED, FIRSTS = 0, 1, 2, 3, 8
SHARE, LOGS = 4, 5  # see `tails.reweigh`
