"""The first set: ten functions from each of thirteen packages, by the rule in sample.py."""

import numpy as np

from benchmarks.public.inputs import (
    ANGLE,
    LATITUDE,
    LONGITUDE,
    between,
    changed,
    either,
    flags,
    normal,
    pose,
    positive_definite,
    rotation,
    screws,
    skew,
    stack,
    unit,
    whole,
)
from benchmarks.public.sample import Function as F
from benchmarks.public.sample import Sample, numbers

PAIR = "(n),(n)->()"

VECTORS, BITS = [normal(12)] * 2, [flags(24)] * 2
DISTANCES = changed(normal(5), lambda x: np.abs(x[:, None] - x))
SCIPY = Sample(
    "distances",
    ["scipy.spatial.distance"],
    [
        F("sokalsneath", PAIR, BITS),
        F("mahalanobis", "(n),(n),(n,n)->()", [normal(4), normal(4), positive_definite(4)]),
        F("canberra", PAIR, VECTORS),
        F("sqeuclidean", PAIR, VECTORS),
        F("russellrao", PAIR, BITS),
        F("hamming", PAIR, [whole(0, 3, 12)] * 2),
        F("is_valid_dm", "(n,n)->()", [either(DISTANCES, normal(5, 5))]),
        F("yule", PAIR, BITS),
        F("squareform", "(n,n)->(n*(n-1)//2)", [DISTANCES]),
        F("pdist", "(n,d)->(n*(n-1)//2)", [normal(5, 3)]),
    ],
)

TRANSFORMS3D = Sample(
    "rotations",
    ["transforms3d.quaternions", "transforms3d.euler", "transforms3d.axangles"],
    [
        F("quat2mat", "(4)->(3,3)", [normal(4)]),
        F("euler2quat", "(),(),()->(4)", [ANGLE] * 3),
        F("fillpositive", "(3)->(4)", [between(-0.55, 0.55, 3)]),
        F("qpow", "(4),()->(4)", [normal(4), between(-2, 2)]),
        F("quat2axangle", "(4)->(3),()", [unit(4)]),
        F(
            "nearly_equivalent",
            "(4),(4)->()",
            [changed(whole(-1, 1), lambda k: np.full(4, k / 2))] * 2,
        ),
        F("axangle2euler", "(3),()->(),(),()", [normal(3), ANGLE]),
        F("qexp", "(4)->(4)", [normal(4)]),
        F("axangle2aff", "(3),()->(4,4)", [normal(3), ANGLE]),
        F("qnorm", "(4)->()", [normal(4)]),
    ],
)

JOINTS, ARM = normal(3), [stack(4, pose), stack(3, positive_definite(6)), screws(3)]
LINKS = "(k,4,4),(n,6,6),(6,n)"
NEAR_ROTATION = either(rotation, normal(3, 3))
MODERN_ROBOTICS = Sample(
    "robotics",
    ["modern_robotics.core"],
    [
        F("FKinBody", "(4,4),(6,n),(n)->(4,4)", [pose, screws(3), JOINTS]),
        F("so3ToVec", "(3,3)->(3)", [skew]),
        F("MassMatrix", f"(n),{LINKS}->(n,n)", [JOINTS, *ARM]),
        F("VelQuadraticForces", f"(n),(n),{LINKS}->(n)", [JOINTS, JOINTS, *ARM]),
        F("DistanceToSO3", "(3,3)->()", [NEAR_ROTATION]),
        F(
            "JointTrajectory",
            "(n),(n),()->(6,n)",
            [JOINTS, JOINTS, between(1, 5)],
            bound_by_name={"N": 6, "method": 3},
        ),
        F("GravityForces", f"(n),(3),{LINKS}->(n)", [JOINTS, normal(3), *ARM]),
        F("TestIfSO3", "(3,3)->()", [NEAR_ROTATION]),
        F(
            "CartesianTrajectory",
            "(4,4),(4,4),()->(4,4,4)",
            [pose, pose, between(1, 5)],
            bound_by_name={"N": 4, "method": 5},
        ),
        F("MatrixLog6", "(4,4)->(4,4)", [pose]),
    ],
)

OFFSET, PLACE = [normal(scale=1000)] * 3, [LATITUDE, LONGITUDE, between(0, 9000)]
PYMAP3D = Sample(
    "geodesy",
    ["pymap3d.ecef", "pymap3d.enu", "pymap3d.latitude", "pymap3d.rcurve"],
    [
        F("geodetic2authalic", "()->()", [LATITUDE]),
        F("geocentric_radius", "()->()", [LATITUDE]),
        F("ecef2enuv", numbers(5, 3), [*OFFSET, LATITUDE, LONGITUDE]),
        F("geoc2geod", "(),()->()", [LATITUDE, between(6.4e6, 7e6)]),
        F("uvw2enu", numbers(5, 3), [*OFFSET, LATITUDE, LONGITUDE]),
        F("geodetic2conformal", "()->()", [LATITUDE]),
        F("geodetic2enu", numbers(6, 3), PLACE * 2),
        F("ecef2geodetic", numbers(3, 3), [either(between(3e6, 5e6), between(-5e6, -3e6))] * 3),
        F("rectifying2geodetic", "()->()", [LATITUDE]),
        F("geodetic2isometric", "()->()", [LATITUDE]),
    ],
    {"eci2geodetic": "takes a date", "geodetic2eci": "takes a date"},
)

SKYFIELD = Sample(
    "astronomy",
    ["skyfield.functions", "skyfield.earthlib"],
    [
        F("angular_velocity_matrix", "(3)->(3,3)", [normal(3)]),
        F("R3", "()->(3,3)", [ANGLE]),
        F("T", "(n,m)->(m,n)", [normal(3, 4)]),
        F("earth_rotation_angle", "(),()->()", [between(2.44e6, 2.47e6), between(0, 1)]),
        F("R1", "()->(3,3)", [ANGLE]),
        F("refraction", numbers(3), [between(-5, 90), between(-20, 35), between(800, 1040)]),
        F("mxv", "(n,n),(n)->(n)", [normal(3, 3), normal(3)]),
        F("from_spherical", "(),(),()->(3)", [between(1, 5), between(-1.5, 1.5), ANGLE]),
        F("rot_x", "()->(3,3)", [ANGLE]),
        F(
            "terra",
            "(),(),(),()->(3),(3)",
            [between(-1.5, 1.5), ANGLE, between(0, 2e-8), between(0, 24)],
        ),
    ],
    {"sidereal_time": "takes a Time"},
)

ELLIPSE, CONIC = between(0, 0.9), [between(3e5, 5e5), between(7e3, 4e4), between(0, 0.9)]
LAMBERTHUB = Sample(
    "orbits",
    [f"lamberthub.utils.{name}" for name in ("angles", "elements", "kepler", "stumpff")],
    [
        F("kepler_hyperbolic", "(),()->()", [ANGLE, between(1.1, 4)]),
        F("c3", "()->()", [between(-4, 4)]),
        F("rotation_matrix", "(),()->(3,3)", [ANGLE, whole(0, 2)]),
        F("kepler_elliptic", "(),()->()", [ANGLE, ELLIPSE]),
        F("c2", "()->()", [between(-4, 4)]),
        F("coe_rotation_matrix", "(),(),()->(3,3)", [ANGLE] * 3),
        F("rv_pqw", "(),(),(),()->(2,3)", [*CONIC, ANGLE]),
        F(
            "get_orbit_inc_and_raan_from_position_vectors",
            "(3),(3),()->(),()",
            [normal(3), normal(3), flags()],
        ),
        F("kepler_parabolic", "()->()", [ANGLE]),
        F("coe2rv", "(),(),(),(),(),(),()->(2,3)", [*CONIC, *[ANGLE] * 4]),
    ],
)

AIR, DEW, HUMIDITY, WIND = between(285, 315), between(270, 285), between(10, 95), between(0.5, 12)
SUN = between(0.05, 1)
THERMOFEEL = Sample(
    "weather",
    ["thermofeel.thermofeel"],
    [
        F("calculate_excess_heat_factor", numbers(2), [normal(scale=3)] * 2),
        F("calculate_wbgt_simple", numbers(2), [AIR, HUMIDITY]),
        F("calculate_relative_humidity_percent", numbers(2), [AIR, DEW]),
        F("approximate_dsrp", "(n),(n)->(n)", [between(0, 800, 8), between(0, 1, 8)]),
        F(
            "calculate_apparent_temperature_radiation",
            numbers(4),
            [AIR, WIND, HUMIDITY, between(0, 300)],
        ),
        F("calculate_bgt", numbers(3), [AIR, between(290, 330), WIND]),
        F(
            "calculate_saturation_vapour_pressure_multiphase",
            numbers(2),
            [between(240, 310), whole(0, 1)],
        ),
        F(
            "calculate_wbgt_liljegren",
            numbers(7),
            [AIR, HUMIDITY, between(900, 1030), WIND, between(50, 900), between(0, 0.9), SUN],
        ),
        F("scale_windspeed", numbers(2), [WIND, between(1, 9)]),
        F("calculate_wind_chill", numbers(2), [between(235, 278), between(1.5, 20)]),
    ],
)

HERTZ = [between(20, 20_000, 16)]
LIBROSA = Sample(
    "signals",
    ["librosa.core.convert"],
    [
        F("Z_weighting", "(n)->(n)", HERTZ),
        F("A_weighting", "(n)->(n)", HERTZ),
        F("time_to_frames", "(n)->(n)", [between(0, 60, 16)]),
        F("frequency_weighting", "(n)->(n)", HERTZ),
        F(
            "blocks_to_time",
            "(n)->(n)",
            [whole(0, 99, 16)],
            {"block_length": 16, "hop_length": 512, "sr": 22050},
        ),
        F("multi_frequency_weighting", "(n)->(3,n)", HERTZ),
        F("B_weighting", "(n)->(n)", HERTZ),
        F("A4_to_tuning", "()->()", [between(430, 450)]),
        F("samples_to_frames", "(n)->(n)", [whole(0, 10**6, 16)]),
        F("tuning_to_A4", "()->()", [between(-0.5, 0.5)]),
    ],
    {
        "mel_frequencies": "takes only options",
        "midi_to_svara_h": "returns text",
        "hz_to_svara_h": "returns text",
    },
)

RETURNS = normal(60, scale=0.01)
EMPYRICAL = Sample(
    "risk",
    ["empyrical.stats"],
    [
        F("cum_returns_final", "(n)->()", [RETURNS]),
        F("tail_ratio", "(n)->()", [RETURNS]),
        F("roll_downsize_risk", "(n)->(n-9)", [RETURNS], bound_by_name={"window": 10}),
        F("up_down_capture", PAIR, [RETURNS] * 2),
        F("gpd_loglikelihood", "(2),(n)->()", [between(0.1, 1, 2), between(0, 0.05, 30)]),
        F("alpha_beta", "(n),(n)->(2)", [RETURNS] * 2),
        F("downside_risk", "(n)->()", [RETURNS]),
        F("annual_return", "(n)->()", [RETURNS]),
        F("roll_up_capture", "(n),(n)->(n-9)", [RETURNS] * 2),
        F("up_capture", PAIR, [RETURNS] * 2),
    ],
    {"gpd_loglikelihood_scale_only_factory": "returns a function"},
)

RATE, TERM, PAYMENT, LOAN = (
    between(0.002, 0.01),
    whole(24, 120),
    between(-300, -150),
    between(3e3, 9e3),
)
FLOWS = changed(between(10, 50, 8), lambda flows: flows - 150 * (np.arange(8) == 0))
NUMPY_FINANCIAL = Sample(
    "loans",
    ["numpy_financial"],
    [
        F("nper", numbers(3), [RATE, PAYMENT, LOAN]),
        F("pv", numbers(3), [RATE, TERM, PAYMENT]),
        F("irr", "(n)->()", [FLOWS]),
        F("npv", "(),(n)->()", [RATE, FLOWS]),
        F("mirr", "(n),(),()->()", [FLOWS, RATE, RATE]),
        F("rate", numbers(4), [whole(70, 120), PAYMENT, LOAN, between(-100, 0)]),
        F("ppmt", numbers(4), [RATE, whole(1, 24), TERM, LOAN]),
        F("pmt", numbers(3), [RATE, TERM, LOAN]),
        F("ipmt", numbers(4), [RATE, whole(1, 24), TERM, LOAN]),
        F("fv", numbers(4), [RATE, TERM, PAYMENT, LOAN]),
    ],
)

HYDROERR = Sample(
    "hydrology",
    ["HydroErr.HydroErr"],
    [
        F(name, PAIR, [between(1, 10, 30)] * 2)
        for name in (
            "pearson_r",
            "sa",
            "h4_mahe",
            "h6_mahe",
            "sc",
            "h6_mhe",
            "smape1",
            "mde",
            "ed",
            "h5_mahe",
        )
    ],
)

SERIES, FIT = [normal(30)] * 2, [whole(30, 500), whole(1, 8)]
STATSMODELS = Sample(
    "statistics",
    ["statsmodels.tools.eval_measures", "statsmodels.stats.stattools"],
    [
        F("bic", numbers(3), [between(-500, -10), *FIT]),
        F("rmse", PAIR, SERIES),
        F("durbin_watson", "(n)->()", [normal(30)]),
        F("iqr", PAIR, SERIES),
        F("vare", PAIR, SERIES),
        F("hqic", numbers(3), [between(-500, -10), *FIT]),
        F("bic_sigma", numbers(3), [between(0.1, 5), *FIT]),
        F("maxabs", PAIR, SERIES),
        F("bias", PAIR, SERIES),
        F("rmspe", PAIR, SERIES),
    ],
    {"expected_robust_kurtosis": "takes only options"},
)

PIPE, COIL = [between(5e3, 1e6), between(1e-5, 0.02)], [between(0.01, 0.03), between(0.2, 0.6)]
FLUIDS = Sample(
    "pipe flow",
    ["fluids.friction"],
    [
        F(
            "one_phase_dP_acceleration",
            numbers(4),
            [between(0.5, 3), between(0.05, 0.3), between(800, 850), between(850, 900)],
        ),
        F("Wood_1966", numbers(2), PIPE),
        F("helical_Re_crit", numbers(2), COIL),
        F("helical_transition_Re_Kubair_Kuloor", numbers(2), COIL),
        F("helical_laminar_fd_Schmidt", numbers(3), [between(100, 2000), *COIL]),
        F("Haaland", numbers(2), PIPE),
        F("Tsal_1989", numbers(2), PIPE),
        F("Manadilli_1997", numbers(2), PIPE),
        F("Brkic_2011_2", numbers(2), PIPE),
        F("Zigrang_Sylvester_2", numbers(2), PIPE),
    ],
)

FIRST = [
    SCIPY,
    TRANSFORMS3D,
    MODERN_ROBOTICS,
    PYMAP3D,
    SKYFIELD,
    LAMBERTHUB,
    THERMOFEEL,
    LIBROSA,
    EMPYRICAL,
    NUMPY_FINANCIAL,
    HYDROERR,
    STATSMODELS,
    FLUIDS,
]
