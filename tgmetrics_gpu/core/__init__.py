"""The engine that all metrics share: the scorer, evaluation, deferred rows, row flags, tables and the registry."""
