"""From text to keys, from keys to hits, and from hits to evidence."""
