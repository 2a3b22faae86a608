"""Metrics as rewards for TRL, verl and OpenRLHF."""
