"""Three further sets, each of six functions from five other packages, by the rule in sample.py.

They test whether what was built for the sets before them carries over. So a set is not read or run
until the one before it passes.
"""

import numpy as np

from benchmarks.public.inputs import (
    ANGLE,
    LATITUDE,
    LONGITUDE,
    between,
    changed,
    either,
    normal,
    positive_definite,
    rotation,
    shares,
    unit,
)
from benchmarks.public.sample import Function as F
from benchmarks.public.sample import Sample, numbers

AXIS_ANGLE = changed(unit(3), lambda axis: np.append(axis, 1.5 + axis[0]))
PYTRANSFORM3D = Sample(
    "rotations",
    ["pytransform3d.rotations"],
    [
        F("extrinsic_euler_zxz_from_active_matrix", "(3,3)->(3)", [rotation]),
        F("intrinsic_euler_xyz_from_active_matrix", "(3,3)->(3)", [rotation]),
        F("matrix_from_axis_angle", "(4)->(3,3)", [AXIS_ANGLE]),
        F("compact_axis_angle", "(4)->(3)", [AXIS_ANGLE]),
        F("plane_basis_from_normal", "(3)->(3),(3)", [unit(3)]),
        F("quaternion_from_matrix", "(3,3)->(4)", [rotation]),
    ],
)

PVLIB = Sample(
    "solar power",
    ["pvlib.atmosphere"],
    [
        F("alt2pres", numbers(1), [between(0, 4000)]),
        F("angstrom_aod_at_lambda", numbers(2), [between(0.01, 0.5), between(350, 1000)]),
        F("rh_from_tdew", numbers(2), [between(15, 35), between(-5, 15)]),
        F("pres2alt", numbers(1), [between(6e4, 1.02e5)]),
        F("tdew_from_rh", numbers(2), [between(-5, 35), between(10, 95)]),
        F("kasten96_lt", numbers(3), [between(1, 5), between(0.2, 5), between(0.01, 0.5)]),
    ],
)

RUNS = [between(1, 10, 30, 2), between(1, 10, 30, 1)]
HYDROEVAL = Sample(
    "hydrology",
    ["hydroeval.objective_functions"],
    [
        F("kgeprime", "(n,k),(n,1)->(4,k)", RUNS),
        F("kge_c2m", "(n,k),(n,1)->(k)", RUNS),
        F("kgeprime_c2m", "(n,k),(n,1)->(k)", RUNS),
        F("kgenp_c2m", "(n,k),(n,1)->(k)", RUNS),
        F("kgenp", "(n,k),(n,1)->(4,k)", RUNS),
        F("rmse", "(n,k),(n,1)->(k)", RUNS),
    ],
)

FLOW, FRICTION = [between(1e4, 1e5), between(0.7, 10)], between(0.018, 0.03)
HT = Sample(
    "heat transfer",
    ["ht.conv_internal"],
    [
        F("Nu_laminar_rectangular_Shan_London", numbers(1), [between(0, 1)]),
        F("Morimoto_Hotta", numbers(4), [*FLOW, between(0.02, 0.08), between(0.3, 0.8)]),
        F("turbulent_Colburn", numbers(2), FLOW),
        F("turbulent_Sandall", numbers(3), [*FLOW, FRICTION]),
        F("turbulent_Gowen_Smith", numbers(3), [*FLOW, FRICTION]),
        F("turbulent_Nunner", numbers(4), [*FLOW, FRICTION, between(0.012, 0.018)]),
    ],
)

CONTRACT = [
    between(80, 120),
    between(80, 120),
    between(0.1, 2),
    between(0, 0.06),
    between(0.1, 0.5),
]
VOLLIB = Sample(
    "options",
    ["vollib.ref_python.black_scholes.greeks.analytical", "vollib.ref_python.black_scholes"],
    [
        F("vega", numbers(5), CONTRACT, bound=("c",)),
        F("theta", numbers(5), CONTRACT, bound=("p",)),
        F("d1", numbers(5), CONTRACT),
        F("delta", numbers(5), CONTRACT, bound=("c",)),
        F("black_scholes", numbers(5), CONTRACT, bound=("p",)),
        F("gamma", numbers(5), CONTRACT, bound=("c",)),
    ],
)

MOTION = [*[normal(scale=30)] * 3, LATITUDE, between(0, 9000)]
SCALAR_PART, VECTOR_PART = between(-1, 1), between(-0.5, 0.5, 3)
NAVPY = Sample(
    "navigation",
    ["navpy.core.navpy"],
    [
        F("navrate", "(),(),(),(),()->(3)", MOTION),
        F("qmult", "(),(3),(),(3)->(),(3)", [SCALAR_PART, VECTOR_PART] * 2),
        F("angle2dcm", "(),(),()->(3,3)", [ANGLE] * 3),
        F("llarate", "(),(),(),(),()->(3)", MOTION),
        F("ned2ecef", "(3),(),(),()->(3)", [normal(3), LATITUDE, LONGITUDE, between(0, 9000)]),
        F("quat2dcm", "(),(3)->(3,3)", [SCALAR_PART, VECTOR_PART]),
    ],
)

VAPOUR = between(0.3, 2.5)
REFET = Sample(
    "evaporation",
    ["refet.calcs"],
    [
        F("vpd", numbers(2), [between(1, 4), VAPOUR]),
        F("specific_humidity", "(),()->(1)", [VAPOUR, between(80, 102)]),
        F("rn_hourly", numbers(2), [between(0, 3.5), between(0, 0.4)]),
        F("fcd_daily", "(),()->(1)", [between(2, 30), between(15, 32)]),
        F("sunset_hour_angle", numbers(2), [between(-1.4, 1.4), between(-0.41, 0.41)]),
        F("rnl_daily", numbers(4), [between(20, 38), between(0, 18), VAPOUR, between(0.05, 1)]),
    ],
)

ANGLES = [between(-2, 2, 25)]
ASTROPY = Sample(
    "statistics",
    ["astropy.stats.circstats", "astropy.stats.biweight"],
    [
        F("circvar", "(n)->()", ANGLES),
        F("biweight_scale", "(n)->()", [normal(25)]),
        F("biweight_midvariance", "(n)->()", [normal(25)]),
        F("vtest", "(n)->()", ANGLES),
        F("biweight_midcovariance", "(k,n)->(k,k)", [normal(3, 25)]),
        F("circmean", "(n)->()", ANGLES),
    ],
)

PYRR = Sample(
    "graphics",
    ["pyrr.quaternion"],
    [
        F("negate", "(4)->(4)", [unit(4)]),
        F("create_from_y_rotation", "()->(4)", [ANGLE]),
        F("create_from_matrix", "(3,3)->(4)", [rotation]),
        F("is_identity", "(4)->()", [either(unit(4), lambda _: np.eye(4)[3])]),
        F("create", "(),(),(),()->(4)", [normal()] * 4),
        F("squared_length", "(4)->()", [normal(4)]),
    ],
)

SIGNAL, SAMPLING = normal(64), between(50, 200)
TSFEL = Sample(
    "signals",
    ["tsfel.feature_extraction.features"],
    [
        F("get_templates", "(n)->(n-2,3)", [SIGNAL]),
        F("mse", "(n)->()", [changed(normal(200), np.cumsum)]),
        F("spectral_roll_off", "(n),()->()", [SIGNAL, SAMPLING]),
        F("filterbank", "(n),()->(40)", [SIGNAL, SAMPLING]),
        F("calc_var", "(n)->()", [SIGNAL]),
        F("kde", "(n)->(n)", [SIGNAL]),
    ],
)

AHRS = Sample(
    "attitude",
    ["ahrs.common.orientation"],
    [
        F("itzhack", "(3,3)->(4)", [rotation]),
        F("slerp", "(4),(4),(n)->(n,4)", [unit(4), unit(4), between(0, 1, 5)]),
        F("q2rpy", "(4)->(3)", [unit(4)]),
        F("acc2q", "(3)->(4)", [normal(3)]),
        F("am2q", "(3),(3)->(4)", [normal(3), normal(3)]),
        F("q_mult_L", "(4)->(4,4)", [unit(4)]),
    ],
)

WATER = [between(30, 38), between(0, 28), between(0, 5000)]
SEAWATER = Sample(
    "oceans",
    ["seawater.eos80"],
    [
        F("svel", numbers(3), WATER),
        F("dens0", numbers(2), WATER[:2]),
        F("temp", numbers(3), WATER),
        F("cp", numbers(3), WATER),
        F("ptmp", numbers(3), WATER),
        F("alpha", numbers(3), WATER),
    ],
)

LAYERS = [*[between(2500, 3200), between(1100, 1500), between(2200, 2600)] * 2, between(0, 30)]
BRUGES = Sample(
    "seismics",
    ["bruges.reflection.reflection", "bruges.rockphysics.bounds", "bruges.rockphysics.moduli"],
    [
        F("shuey", numbers(7), LAYERS),
        F(
            "critical_angles",
            numbers(3, 2),
            [between(1500, 1900), between(3500, 4500), between(2e3, 2400)],
        ),
        F("hilterman", numbers(7), LAYERS),
        F("akirichards_alt", numbers(7), LAYERS),
        F("acoustic_reflectivity", "(n),(n)->(n)", [between(2e3, 4e3, 20), between(2e3, 2700, 20)]),
        F("voigt_bound", "(n),(n)->()", [shares(4), between(2, 80, 4)]),
    ],
)

INCOMES, STABLE = [between(1, 100, 20)], between(-0.3, 0.3, 3, 3)
QUANTECON = Sample(
    "economics",
    ["quantecon._inequality", "quantecon._matrix_eqn"],
    [
        F("shorrocks_index", "(n,n)->()", [shares(4, 4)]),
        F("gini_coefficient", "(n)->()", INCOMES),
        F("rank_size", "(n)->(n),(n)", INCOMES),
        F("solve_discrete_lyapunov", "(n,n),(n,n)->(n,n)", [STABLE, positive_definite(3)]),
        F("lorenz_curve", "(n)->(n+1),(n+1)", INCOMES),
        F(
            "solve_discrete_riccati",
            "(n,n),(n,k),(n,n),(k,k)->(n,n)",
            [STABLE, normal(3, 2), positive_definite(3), positive_definite(2)],
        ),
    ],
)

CURVE, COORDINATES = changed(between(0.1, 1, 10, 2), lambda steps: steps.cumsum(0)), normal(10)
SIMILARITYMEASURES = Sample(
    "curves",
    ["similaritymeasures.similaritymeasures"],
    [
        F("mse", "(n,2),(n,2)->()", [CURVE] * 2),
        F("makeQuad", "(4),(4)->()", [normal(4)] * 2),
        F("pcm", "(n,2),(m,2)->()", [CURVE] * 2),
        F("normalizeTwoCurves", "(n),(n),(m),(m)->(n),(n),(m),(m)", [COORDINATES] * 4),
        F("poly_area", "(n),(n)->()", [COORDINATES] * 2),
        F("get_arc_length", "(n,2)->(),(n-1)", [CURVE]),
    ],
    {"dtw_path": "its result's length depends on the data"},
)

FRESH = {
    "fresh-1": [PYTRANSFORM3D, PVLIB, HYDROEVAL, HT, VOLLIB],
    "fresh-2": [NAVPY, REFET, ASTROPY, PYRR, TSFEL],
    "fresh-3": [AHRS, SEAWATER, BRUGES, QUANTECON, SIMILARITYMEASURES],
}
