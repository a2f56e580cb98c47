"""Measures of ranking and answers, the article's conditions, and the choice of a layer."""
