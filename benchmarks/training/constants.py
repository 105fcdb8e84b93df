"""What every version of the jobs shares."""

# The logarithm of a probability of zero. It is finite, so that no version makes a NaN of it.
IMPOSSIBLE = -1e30
# A hash grid's first resolution, and the doublings from one level to the next.
COARSEST, GROWTH = 16, 1
PRIMES = (1, 2654435761, 805459861)
LONGEST_RAY = 127
