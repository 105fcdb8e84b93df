"""The overlap of every box with every other: one function, and broadcasting makes the pairs."""

import numpy as np

import lanewise as lw


def area(box):
    return np.prod(box[2:] - box[:2])


@lw.kernel("(4),(4)")
def box_iou(a, b):
    """Intersection over union of two boxes, each (left, top, right, bottom)."""
    sides = np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])
    if np.any(sides <= 0):
        return 0.0
    shared = sides.prod()
    return shared / (area(a) + area(b) - shared)


def numpy_box_iou(a, b):
    sides = np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])
    shared = sides.clip(min=0).prod(-1)
    area_a, area_b = ((box[..., 2:] - box[..., :2]).prod(-1) for box in (a, b))
    return shared / (area_a + area_b - shared)


def main():
    rng = np.random.default_rng(0)
    corners = rng.uniform(0, 100, (500, 2))
    boxes = np.hstack([corners, corners + rng.uniform(1, 40, (500, 2))]).astype(np.float32)
    overlaps = box_iou(boxes[:, None], boxes[None])
    np.testing.assert_allclose(overlaps, numpy_box_iou(boxes[:, None], boxes[None]), atol=1e-6)
    print(f"{np.count_nonzero(np.triu(overlaps, 1) > 0.5)} pairs of boxes have an IoU above 0.5")


if __name__ == "__main__":
    main()
