"""Opening what earlier releases stored. Nothing else in the library knows about them."""
