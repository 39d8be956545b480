"""Whether a model fits a GPU, and how fast one user's tokens would come."""

from inferlab.analysis.sizing.deployment import size_deployment

__all__ = ["size_deployment"]
