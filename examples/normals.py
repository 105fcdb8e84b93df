"""A surface's normals from its bare points: the least eigenvector of each neighbourhood's spread.

    python examples/normals.py [mesh.obj [picture.png]]

The mesh's faces are used only to check the answer. With no file it takes a torus.
"""

import sys
from pathlib import Path

import numpy as np

import lanewise as lw

NEIGHBOURS = 9


@lw.kernel("(k),(n,3)->(3),()")
def fit_plane(near, points):
    """The normal, and the share of the spread that lies along it, which is 0 where it is flat."""
    around = points[near]
    centred = around - around.mean(axis=0)
    spread, axes = np.linalg.eigh(centred.T @ centred)
    return axes[:, 0], spread[0] / spread.sum()


def read_mesh(path):
    """The points and triangles of a Wavefront file."""
    lines = [line.split() for line in Path(path).read_text().splitlines()]
    points = [line[1:4] for line in lines if line[:1] == ["v"]]
    faces = [[word.split("/")[0] for word in line[1:4]] for line in lines if line[:1] == ["f"]]
    return np.array(points, np.float32), np.array(faces, int) - 1


def torus(rings=80, sides=30):
    i, j = np.indices((rings, sides)).reshape(2, -1)
    u, v = 2 * np.pi * i / rings, 2 * np.pi * j / sides
    points = np.stack([(3 + np.cos(v)) * np.cos(u), (3 + np.cos(v)) * np.sin(u), np.sin(v)], -1)
    a, b, c, d = ((i + x) % rings * sides + (j + y) % sides for x, y in np.ndindex(2, 2))
    return points.astype(np.float32), np.concatenate([[a, c, d], [a, d, b]], axis=1).T


def normals_of_faces(points, faces):
    a, b, c = points[faces.T]
    totals = np.zeros_like(points)
    np.add.at(totals, faces, lw.cross(b - a, c - a)[:, None])
    return lw.normalize(totals)


def draw(points, faces, normals, bend, path):
    import matplotlib.pyplot as plt
    from matplotlib.collections import PolyCollection

    right, up, front = np.array([[-0.5, 0, -0.866], [-0.217, 0.968, 0.125], [0.838, 0.25, -0.484]])
    seen = points @ np.array([right, up, front]).T
    faces = faces[np.argsort(seen[faces, 2].mean(axis=1))]
    figure, panels = plt.subplots(1, 3, figsize=(9.6, 4), layout="constrained")
    panels[0].scatter(*seen[:, :2].T, s=1.5, c=seen[:, 2], cmap="Greys", vmin=2 * seen[:, 2].min())
    colours = (
        (normals[faces].mean(axis=1) + 1) / 2,
        plt.cm.viridis(np.sqrt(bend[faces].mean(1) * 12)),
    )
    for panel, own in zip(panels[1:], colours, strict=True):
        panel.add_collection(PolyCollection(seen[faces, :2], color=own, linewidth=0.2))
    titles = f"{len(points):,} points", "normals, as colours", "how far from flat"
    for panel, title in zip(panels, titles, strict=True):
        panel.set(title=title, aspect=1, xlim=panels[0].get_xlim(), ylim=panels[0].get_ylim())
        panel.axis("off")
    figure.savefig(path, dpi=90)


def main():
    points, faces = read_mesh(sys.argv[1]) if sys.argv[1:] else torus()
    near = lw.topk(points, points, k=NEIGHBOURS, metric="euclidean").indices
    normals, bend = fit_plane(near, points)
    cosines = lw.vecdot(normals, normals_of_faces(points, faces))
    angles = np.degrees(np.arccos(np.minimum(abs(cosines), 1)))
    print(f"{len(points):,} normals, a median of {np.median(angles):.1f} degrees from the faces'")
    if sys.argv[2:]:
        # An eigenvector does not know which side is outside.
        draw(points, faces, normals * np.sign(cosines)[:, None], np.maximum(bend, 0), sys.argv[2])


if __name__ == "__main__":
    main()
