"""Sources of rows, and what is measured on them before a fit."""
