"""Metrics in the evaluation loop of Hugging Face's `Trainer`."""
