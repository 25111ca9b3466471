"""Starts, moves, the race between candidates, whole fits, and the grid for `select`."""
