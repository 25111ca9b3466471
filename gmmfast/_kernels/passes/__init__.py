"""Passes over rows: their plan, and the stages that each tile goes through."""
