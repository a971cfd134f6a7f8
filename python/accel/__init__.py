"""Tells the accel cache in which order a training job will read its files."""

from accel.announce import PlanError, plan
from accel.sampler import PlannedSampler

__all__ = ["PlanError", "PlannedSampler", "plan"]
