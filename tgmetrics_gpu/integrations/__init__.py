"""The metrics inside training frameworks.

Importing this loads no optional package. So torchmetrics, which would bring transformers with it, is imported on use.
"""

from tgmetrics_gpu.integrations.reward import reward_function
from tgmetrics_gpu.integrations.trainer import TrainerMetrics

__all__ = ["TrainerMetrics", "reward_function"]
