"""The metrics inside training frameworks.

Importing this loads no optional package. So torchmetrics, which would bring transformers with it, is imported on use.
"""

from tgmetrics_gpu.integrations.perplexity import model_perplexity
from tgmetrics_gpu.integrations.reward.adapters import openrlhf_reward, verl_reward
from tgmetrics_gpu.integrations.reward.function import reward_function
from tgmetrics_gpu.integrations.trainer.metrics import TrainerMetrics
from tgmetrics_gpu.stored import old_names

__all__ = ["TrainerMetrics", "model_perplexity", "openrlhf_reward", "reward_function", "verl_reward"]

# Pickles name them here, so that they can move.
TrainerMetrics.__module__ = reward_function.__module__ = __name__
old_names.install()
