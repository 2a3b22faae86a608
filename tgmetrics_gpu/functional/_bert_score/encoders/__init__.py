"""The encoders that BERTScore runs: loading them, their tokenizers, and whether one suits a text."""
