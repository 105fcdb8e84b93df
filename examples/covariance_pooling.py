"""A digit classifier that pools its features into a covariance, and keeps one triangle of it.

It trains along the same loss curve as its twin in plain PyTorch.
"""

import torch
from sklearn.datasets import load_digits
from torch import nn

import lanewise as lw

CHANNELS = 16


def pack_by_indexing(squares):
    rows, columns = torch.triu_indices(*squares.shape[-2:])
    return squares[..., rows, columns]


class Classifier(nn.Module):
    def __init__(self, pack):
        super().__init__()
        self.pack = pack
        self.features = nn.Conv2d(1, CHANNELS, 5, padding=1)
        self.scores = nn.Linear(CHANNELS * (CHANNELS + 1) // 2, 10)

    def forward(self, images):
        features = self.features(images).tanh().flatten(2)
        centred = features - features.mean(-1, keepdim=True)
        covariances = centred @ centred.mT / centred.shape[-1]
        return self.scores(self.pack(covariances))


def train(pack, steps=150):
    """Gives the loss at each step, and the accuracy on digits that were held out."""
    torch.manual_seed(0)
    digits = load_digits()
    order = torch.randperm(len(digits.target))
    images = torch.tensor(digits.images[:, None] / 8 - 1)[order]
    labels = torch.tensor(digits.target)[order]
    held_out = 300

    # In float64, so that differences in rounding cannot grow into different curves.
    model = Classifier(pack).double()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.03)
    losses = []
    for _ in range(steps):
        batch = torch.randint(held_out, len(labels), (64,))
        loss = nn.functional.cross_entropy(model(images[batch]), labels[batch])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    with torch.no_grad():
        guesses = model(images[:held_out]).argmax(-1)
    return losses, (guesses == labels[:held_out]).double().mean().item()


def main():
    # The tensors are too small to repay a second thread.
    torch.set_num_threads(1)
    losses, accuracy = train(lw.pack_triangle)
    twin_losses, _ = train(pack_by_indexing)
    print("step  lanewise   PyTorch")
    for step in range(0, len(losses), 25):
        print(f"{step:4}  {losses[step]:8.5f}  {twin_losses[step]:8.5f}")
    print(f"accuracy on held-out digits: {accuracy:.1%}")
    torch.testing.assert_close(losses, twin_losses, rtol=1e-6, atol=0)
    assert accuracy > 0.9


if __name__ == "__main__":
    main()
