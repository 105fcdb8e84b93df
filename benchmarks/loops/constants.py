"""The numbers that every system's loops share. The ISPC compiler gets them as macros."""

RATE = 0.03
EARTH_KM = 6371.0
KEPLER_STEPS = 20
KEPLER_TOLERANCE = 1e-5
ESCAPE_STEPS = 256
ODE_STEPS = 100
ODE_DT = 0.005
# lanewise compiles for an item's size, so the peers are told these two as well.
SERIES = 64
WINDOW = 9
