"""Generated inputs for the parsers. `pytest tests/fuzz --hypothesis-profile=long` searches for some minutes."""
