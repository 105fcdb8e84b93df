"""A NumPy-style function of thirty lines, whose first call is timed."""

import numpy as np

INERTIA = np.array([0.01, 0.012, 0.02])
MIXER = np.array([[1, 1, 1, 1], [0, 0.2, 0, -0.2], [-0.2, 0, 0.2, 0], [0.02, -0.02, 0.02, -0.02]])
SIGNATURE = "(13),(4),(6,6),(m,3)->(13),(6,6),()"


def step(state, motors, covariance, beacons, dt=0.01):
    """Gives a quadcopter's next state, its covariance and a soft distance to a beacon."""
    position, velocity, spin = state[:3], state[3:6], state[10:]
    q = state[6:10] / np.linalg.norm(state[6:10])
    w, x, y, z = q
    skew = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    rotation = np.eye(3) + 2 * w * skew + 2 * skew @ skew
    wrench = MIXER @ np.clip(motors, 0, 1) ** 2
    drag = -0.1 * np.linalg.norm(velocity) * velocity
    acceleration = 20 * wrench[0] * rotation[:, 2] + drag - np.array([0, 0, 9.81])
    torque = wrench[1:] - np.cross(spin, INERTIA * spin)
    spin = spin + dt * torque / INERTIA
    angle = dt * np.sqrt(spin @ spin + 1e-12)
    turn = np.sin(angle / 2) * dt * spin / angle
    scalar = w * np.cos(angle / 2) - q[1:] @ turn
    vector = w * turn + np.cos(angle / 2) * q[1:] + np.cross(q[1:], turn)
    velocity = velocity + dt * acceleration
    position = position + dt * velocity
    transition = np.eye(6)
    transition[:3, 3:] = dt * np.eye(3)
    covariance = transition @ covariance @ transition.T + 1e-4 * np.eye(6)
    offsets = beacons - position
    ranges = np.sqrt((offsets**2).sum(axis=1))
    weights = np.exp(ranges.min() - ranges)
    weights = weights / weights.sum()
    sight = np.concatenate([-(weights / ranges) @ offsets, np.zeros(3)])
    gain = covariance @ sight / (sight @ covariance @ sight + 0.05)
    covariance = covariance - np.outer(gain, sight @ covariance)
    covariance = 0.5 * (covariance + covariance.T)
    attitude = np.concatenate([np.array([scalar]), vector])
    state = np.concatenate([position, velocity, attitude, spin])
    return state, covariance, weights @ ranges
