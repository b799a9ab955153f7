"""Train one next-location model across many cities."""

lazy from unimove_dist.data.prepare.pipeline import prepare
lazy from unimove_dist.errors import UserError
lazy from unimove_dist.inference.predictor import Predictor, load

__all__ = ["Predictor", "UserError", "load", "prepare"]
