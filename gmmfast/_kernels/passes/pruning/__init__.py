"""Skipping the components that cannot matter to a tile, exactly.

Rows are ordered by their likeliest component, so that a tile's rows are alike. Each pair of tile
and component carries a lower bound b on the rows' whitened distances, as in Elkan's k-means. When
the component changes from (m, U) to (m', U'),

    b' = stretch * b - |U'^T (m - m')|,   where stretch is the least singular value of inv(U) U'.

A pair is computed only if its bound allows a responsibility above rounding of the component's own
mass, which is the test that the moments apply to a row. The state holds the mixture that its bounds
are of, so any other may follow: a jump, a step back, or another start.
"""
