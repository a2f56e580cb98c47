"""Tensor maths of associative memory. Needs only torch and entmax, and runs on any device."""

from hfystore.hopfield.adaptive import Footprint, Likelihood
from hfystore.hopfield.network import Hopfield
from hfystore.hopfield.ragged import Ragged
from hfystore.hopfield.separation import Separation, entmax
from hfystore.hopfield.similarity import cosines, maxsim
from hfystore.hopfield.step import Trace, iterate

__all__ = [
    "Footprint",
    "Hopfield",
    "Likelihood",
    "Ragged",
    "Separation",
    "Trace",
    "cosines",
    "entmax",
    "iterate",
    "maxsim",
]
