"""Putting documents into a bank: from the caller, from files, or from another bank."""
