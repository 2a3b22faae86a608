"""The metrics inside training frameworks. Importing this loads none of those frameworks."""

from tgmetrics_gpu.integrations.reward import reward_function
from tgmetrics_gpu.integrations.trainer import TrainerMetrics

__all__ = ["TrainerMetrics", "reward_function"]
