"""Numbers that every back end must share. This module imports nothing, so any of them can read it.

Saved n-gram tables hold keys made with these constants: changing one needs a new table format.
"""

# An n-gram's key is mix(... mix(mix(SEED + t1) + t2) ... + tn), modulo 2^64. `mix` is the finaliser of
# SplitMix64 (Steele, Lea and Flood 2014; Stafford's variant 13), which is one-to-one.
SEED = 0x243F6A8885A308D3
MULTIPLIERS = (0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
SHIFTS = (30, 27, 31)

# Fills the slots past a row's last n-gram, so that they sort last.
LAST_KEY = 2**63 - 1

# The widest row. A weight is summed as two limbs, and MAX_WIDTH^2 times a limb must fit in 63 bits.
MAX_WIDTH = 2**17
LIMB_BITS = 29

# The highest n-gram order. Time and state grow with it.
MAX_ORDER = 1024
