"""The Lance table, its codecs, and the indexes derived from it."""
