"""Sources of rows, and what is measured on them before a fit."""

from .columns import Columns, Summary
from .sources import ERRORS, INIT_LABELS, LABELS, Block, Rows, Source, Survey, check_values, counted
