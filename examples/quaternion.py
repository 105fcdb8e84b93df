"""Quaternions to rotation matrices: small arrays stay in registers, an item to a SIMD lane."""

import numpy as np
from scipy.spatial.transform import Rotation

import lanewise as lw


@lw.kernel("(4)")
def quaternion_to_matrix(q):
    """The rotation by (x, y, z, w), which need not have unit length."""
    x, y, z, w = q
    turn = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    return np.eye(3) + 2 / (q @ q) * (w * turn + turn @ turn)


def main():
    quaternions = np.random.default_rng(0).normal(size=(10_000, 4))
    matrices = quaternion_to_matrix(quaternions)
    np.testing.assert_allclose(matrices, Rotation.from_quat(quaternions).as_matrix(), atol=1e-14)
    print(f"made {len(matrices)} rotation matrices, which agree with SciPy's")


if __name__ == "__main__":
    main()
