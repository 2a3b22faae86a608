"""Numbers that every back end must share. This module imports nothing, so any of them can read it.

Saved n-gram tables hold keys made with these constants: changing one needs a new table format.
"""

# An n-gram's key is mix(... mix(mix(SEED + t1) + t2) ... + tn), modulo 2^64. `mix` is the finaliser of
# SplitMix64 (Steele, Lea and Flood 2014; Stafford's variant 13), which is one-to-one.
SEED = 0x243F6A8885A308D3
MULTIPLIERS = (0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
SHIFTS = (30, 27, 31)

# Fills the positions past a row's last n-gram, so that they sort last.
LAST_KEY = 2**63 - 1

# The widest row. A weight is summed as a high and a low part (limb), and MAX_WIDTH^2 times one must fit in 63 bits.
MAX_WIDTH = 2**17
LIMB_BITS = 29
# CIDEr's weight is idf^2 with this many fraction bits. Two limbs hold it for any corpus of under e^32 rows.
WEIGHT_BITS = 2 * LIMB_BITS - 10

# The highest n-gram order. Time and state grow with it.
MAX_ORDER = 1024

# A token's status in a tokenizer: `decode` skips it, decodes it, or skips it as unknown.
SKIPPED, ORDINARY, UNKNOWN = range(3)

# A word's id is the sum of mix(SEED + (place << 32) + code point) over its characters, modulo 2^64.
# A character is an int32: its code point, these flags, and its class in the word rule.
CODE_POINT = 2**21 - 1
STARTS_WORD, WHITE_SPACE, CASED, CASE_IGNORABLE = (1 << bit for bit in range(21, 25))
CLASS_SHIFT, CLASSES = 25, 16
# The classes that every rule has. A rewrite can ask for no letter or digit beside it.
EDGE, LETTER, DIGIT = range(3)

# The bits of a rule's action on a character. Two kept neighbours are in one word if both join.
KEEP, JOIN_LEFT, JOIN_RIGHT = 1, 2, 4

# A rewrite is a row of a table: its pattern's length, its flags, the pattern, and a replacement padded with DELETED.
LONGEST_PATTERN = 9
REWRITE_LENGTH, REWRITE_FLAGS, REWRITE_PATTERN = range(3)
REWRITE_REPLACEMENT, REWRITE_COLUMNS = REWRITE_PATTERN + LONGEST_PATTERN, REWRITE_PATTERN + 2 * LONGEST_PATTERN
AT_WORD_START, AT_WORD_END, SHORTENS = 1, 2, 4
# With these flags, a match is left alone if a digit follows it, and a digit or else no part of a word precedes it.
UNLESS_BETWEEN_DIGITS, UNLESS_BEFORE_NUMBER = 8, 16
DELETED = -1

# A byte that is never part of UTF-8. In a text it stands for nothing, but no character continues across it.
ERASED_BYTE = 0xFF

# A row's *script*, which selects its default word rule. A letter is of the last of these kinds that fits it.
NO_LETTER = -1
ASCII_SCRIPT, OTHER_SCRIPT, HAN_SCRIPT, UNSPACED_SCRIPT = range(4)
# A row is written without spaces if over 1/20 of its letters are, and else is not ASCII if over 1/12 are not.
UNSPACED_SHARE, NON_ASCII_SHARE = 20, 12
# The columns of a word rule's plan, which `ops/words/split.py` describes.
PLAN_TABLE, PLAN_FIRST_REWRITE, PLAN_STOP_REWRITE, PLAN_STRIPS_LEFT, PLAN_FALLBACK, PLAN_COLUMNS = range(6)

# The roles of the marks that are looked for in a text, which `ops/words/search.py` describes.
ERASES, OPENS, CLOSES, BEGINS_PROMPT = range(4)
# Another byte that is never part of UTF-8. In a mark it matches any ASCII letter.
ANY_LETTER = 0xFE

# The most bytes in one text. A position and a class must fit in 31 bits.
MAX_TEXT_BYTES = 2**26

# What `keep_eos` puts at the end of a row of words. Like any other id, it is some word's with a chance of 2^-64.
EOS_WORD = 1

# A metric's sums are COUNTERS counters of row flags, then its statistics. These are the bits of a row's flags.
# Saved state depends on their order, so a new flag takes the next unused bit.
COUNTERS = 32
SCORED, NO_REFERENCE, PRED_CUT, TARGET_CUT, BAD_PROMPT_LENGTH, CONFLICTING_ID, IN_WORDS, UNKNOWN_IN_TARGET = range(8)
# Bits 8, 10, 13, 14 and 16 are set only in the state of release 0.1.
TRUNCATED, PROBABILITIES, NO_ANSWER, POSITIVE_LOG_PROB, MASK_AS_TARGET = 9, 11, 12, 15, 17
# A row of any script but ASCII_SCRIPT has the bit `SCRIPT_FLAGS + script`.
SCRIPT_FLAGS = 17
PROMPT_IN_TEXT, OTHER_REFERENCES, UNREADABLE, NOT_LATIN, FOREIGN_IDS, OUTDATED = range(21, 27)
# A row with a negative mask. The counter also counts each batch whose mask held floats other than 0 and 1.
BAD_MASKS = 27
# There is no score if any row has one of the first flags, or if more than half of the rows have one of the second.
REFUSED_IF_ANY = (BAD_PROMPT_LENGTH, PROBABILITIES, POSITIVE_LOG_PROB, OTHER_REFERENCES, OUTDATED, BAD_MASKS)
REFUSED_IF_MOST = (UNKNOWN_IN_TARGET, MASK_AS_TARGET, PROMPT_IN_TEXT, UNREADABLE, NOT_LATIN, FOREIGN_IDS)

# A record of kept rows begins with RECORD_HEADER sizes, and each row of its table with RECORD_LABELS labels.
RECORD_HEADER, RECORD_LABELS = 5, 3
# Two more bits beside a kept row's flags. A group's references enter the corpus through its first row that counts.
HAS_ID, LEADS_GROUP = COUNTERS, COUNTERS + 1
# The higher bits of a row with a sample id are a hash of its references, or 0 if that is not known.
REFERENCE_HASH_SHIFT = COUNTERS + 2

# A real statistic is rounded to this many fraction bits, and split into its low bits and the rest.
FRACTION_BITS, LOW_BITS = 32, 16
# A larger token loss counts as infinite. It comes from a stand-in for minus infinity: the log-probability -9999 that
# servers write in JSON, or a logit that was masked with -1e4 or less.
LARGEST_LOSS = 2.0**13
# The label of a token that does not count towards perplexity.
IGNORED_LABEL = -1
# Two labels past any vocabulary: for one that the vocabulary lacks, and for a position whose mask is negative.
OUTSIDE_LABEL, BAD_MASK_LABEL = 2**63 - 2, 2**63 - 1
# Rounding can lift the log-probability of a sure token just above 0. Up to this much counts as 0.
LOG_PROB_TOLERANCE = 2.0**-10
# The fewest labels in a row that are taken for a mask if they are all 0 or 1.
SHORTEST_MASK = 4
# In place of a token's size in bytes: it is a special token, or the unknown token.
SPECIAL_SIZE, UNKNOWN_SIZE = -1, -2

# A word's list, such as of its synonyms, is given by one integer: its start, and then its length in this many bits.
LIST_LENGTH_BITS = 24

# Sentence-final punctuation, the quotes and brackets that may follow it, and its full-width (CJK) forms.
STOPS, CLOSERS, WIDE_STOPS = ".!?", "\"')]\u2019\u201d", "\u3002\uff01\uff1f"

# The Q-score's classes of words. A *tagged* token is its id above TAG_BITS bits that hold its class.
# An id past the end of the user's table is UNLISTED, and BY_RULE is the user's answer for a word left to the rule.
ENTITY, CONTENT, QUESTION, FUNCTION, UNLISTED = range(5)
DROPPED, BY_RULE, TAG_BITS = -1, -2, 3
TAG = 2**TAG_BITS - 1
