"""What each of two ranks checks in `test_ranks.py`. One process for each rank runs all the modules' checks."""
