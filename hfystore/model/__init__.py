"""All that touches transformers: loading, the split, encoding, prompts and generation."""
