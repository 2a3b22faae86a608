"""`conftest.py` imports this, and Python runs it first in each process that `helpers.python` starts."""

import gc

# By default the collector walks the million objects of the imported libraries again and again.
gc.set_threshold(500_000)
