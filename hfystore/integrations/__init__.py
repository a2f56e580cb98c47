"""Adapters for other frameworks. Each needs its extra, and holds no logic of its own."""
