"""The registry of models, and ZUNA's adapter."""

from nasion.models.base import Correction, Model, Scalp, Tokenised
from nasion.models.registry import BASELINES, BEST, BUILT_IN, Candidates, Catalog
from nasion.models.zuna.model import ZunaModel
from nasion.models.zuna.tokens import View
from nasion.models.zuna.windows import Window, length_at_256, place_windows
