"""From ids or UTF-8 text to words: decoding, finding the answer, splitting, sentences and lexicons."""
