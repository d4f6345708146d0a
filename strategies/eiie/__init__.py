"""The Ensemble of Identical Independent Evaluators: a policy-gradient learner for many assets."""

from .strategy import EIIE

__all__ = ["EIIE"]
