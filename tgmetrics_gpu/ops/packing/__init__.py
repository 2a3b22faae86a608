"""From padded ids to packed rows, and the records in which rows are kept."""
