"""Finds near-duplicates among the handwritten digits that scikit-learn ships."""

import numpy as np
from sklearn.datasets import load_digits

import lanewise as lw


def draw(*images):
    shades = np.array(list(" .:*#"))
    for rows in zip(*(shades[image.astype(int) // 4] for image in images), strict=True):
        print("   ".join("".join(2 * cell for cell in row) for row in rows))


def main():
    digits = load_digits()
    pixels = digits.data.astype(np.float32)

    rows, cols, scores = lw.cosine_pairs(pixels, threshold=0.99)
    agree = np.mean(digits.target[rows] == digits.target[cols])
    print(f"{len(scores)} pairs score 0.99 or more, and {agree:.0%} of them show the same digit.")
    closest = scores.argmax()
    print(f"The closest are {rows[closest]} and {cols[closest]}, at {scores[closest]:.4f}:")
    draw(digits.images[rows[closest]], digits.images[cols[closest]])

    nearest = lw.cosine_topk(pixels, k=1).indices[:, 0]
    accuracy = np.mean(digits.target[nearest] == digits.target)
    print(f"Each image's nearest neighbour shows the same digit {accuracy:.1%} of the time.")

    units = digits.data / np.linalg.norm(digits.data, axis=1, keepdims=True)
    expected = np.nonzero(np.triu(units @ units.T >= 0.99, 1))
    assert np.array_equal((rows, cols), expected)
    assert nearest[rows[closest]] == cols[closest]


if __name__ == "__main__":
    main()
