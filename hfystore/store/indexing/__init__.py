"""The derived index: FAISS over tokens, and postings over terms. It is a cache of the table."""
