"""Language: word rules, tokenizers and their vocabularies, sentences, stems and WordNet."""
