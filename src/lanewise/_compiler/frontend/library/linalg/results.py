"""The named tuples that the decompositions give, in kernels and from operators."""

from collections import namedtuple

EighResult = namedtuple("EighResult", "eigenvalues eigenvectors")
PolarResult = namedtuple("PolarResult", "u p")
QRResult = namedtuple("QRResult", "Q R")
SlogdetResult = namedtuple("SlogdetResult", "sign logabsdet")
SVDResult = namedtuple("SVDResult", "U S Vh")
