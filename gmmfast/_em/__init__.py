"""E steps, objectives, stopping, the EM loop, online EM and prediction."""

from .covariance import MODELS, TYPES, CovarianceModel
from .estep import EStep
from .loop import Fit, Stopping
from .objective import Objective
from .online import Seen
from .options import ModelOptions
from .predictions import Query
from .problem import Problem
