"""The HTTP server: a thin layer over `Bank`."""
