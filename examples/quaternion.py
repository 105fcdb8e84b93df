"""Quaternions to rotation matrices: straight-line arithmetic, with an item in each SIMD lane."""

import numpy as np
from scipy.spatial.transform import Rotation

import lanewise as lw


@lw.kernel("(4)->(3,3)")
def quaternion_to_matrix(q, out):
    """The rotation by (x, y, z, w), which need not have unit length."""
    x, y, z, w = q
    s = 2 / (x * x + y * y + z * z + w * w)
    out[0, 0] = 1 - s * (y * y + z * z)
    out[0, 1] = s * (x * y - z * w)
    out[0, 2] = s * (x * z + y * w)
    out[1, 0] = s * (x * y + z * w)
    out[1, 1] = 1 - s * (x * x + z * z)
    out[1, 2] = s * (y * z - x * w)
    out[2, 0] = s * (x * z - y * w)
    out[2, 1] = s * (y * z + x * w)
    out[2, 2] = 1 - s * (x * x + y * y)


def main():
    quaternions = np.random.default_rng(0).normal(size=(10_000, 4))
    matrices = quaternion_to_matrix(quaternions)
    np.testing.assert_allclose(matrices, Rotation.from_quat(quaternions).as_matrix(), atol=1e-14)
    print(f"made {len(matrices)} rotation matrices, which agree with SciPy's")


if __name__ == "__main__":
    main()
