"""Clustered token vectors with word-like frequencies, and MaxSim by brute force."""

import numpy as np


def make_matrices(count, dim=32, tokens=(40, 120), seed=0):
    words = np.random.default_rng(0).normal(size=(3000, dim))
    random, odds = np.random.default_rng(seed), 1 / np.arange(10, 3010)
    lengths = random.integers(*tokens, count)
    picked = words[random.choice(len(words), lengths.sum(), p=odds / odds.sum())]
    vectors = (picked + 0.4 * random.normal(size=picked.shape)).astype(np.float32)
    return np.split(vectors, np.cumsum(lengths)[:-1])


def plain_maxsim(query, matrix, weights=None):
    query, matrix = (m / np.linalg.norm(m, axis=1, keepdims=True) for m in (query, matrix))
    return np.average((query @ matrix.T).max(1), weights=weights)
