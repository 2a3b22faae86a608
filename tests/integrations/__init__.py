"""The metrics inside real runs of Hugging Face's Trainer, Lightning and TRL."""
