"""From files to documents, and from documents to passages and sentences."""
