"""Distils MNIST into ten images a class by kernel inducing points (Nguyen, Chen and Lee, 2021).

python examples/distill_mnist.py FOLDER_OF_THE_IDX_FILES [STEPS]

Kernel ridge regression on 100 images predicts a batch of the training set, and the gradient of its
error moves the pixels of those 100. They are saved as distilled.png. It needs torch.
"""

import gzip
import sys
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import gramtree as gt

PER_CLASS, BATCH, RIDGE = 10, 1024, 1e-4
LAYER = gt.Conv2d(5, var_weight=2, var_bias=0.01), gt.ReLU()
kernel = gt.Sequential(*LAYER * 3, gt.Dense())


def load(folder, part):
    """Images (n, 1, 28, 28) in [0, 1], and their labels."""
    pixels, labels = (
        np.frombuffer(gzip.decompress(Path(folder, f"{part}-{name}.gz").read_bytes()), np.uint8)
        for name in ("images-idx3-ubyte", "labels-idx1-ubyte")
    )
    return torch.tensor(pixels[16:]).view(-1, 1, 28, 28) / 255, torch.tensor(labels[8:]).long()


def targets(labels):
    return torch.eye(10, dtype=torch.float64)[labels] - 0.1


def predict(support, labels, images):
    """Kernel ridge regression, which autograd can differentiate by `support`."""
    K = kernel(support).double()
    weights = torch.linalg.solve(K + RIDGE * K.diag().mean() * torch.eye(len(K)), targets(labels))
    return kernel(images, support).double() @ weights


def accuracy(support, labels, test):
    with torch.no_grad():
        return (predict(support, labels, test[0]).argmax(1) == test[1]).double().mean()


def main(folder, steps=400):
    torch.manual_seed(0)
    torch.set_num_threads(1)  # its idle threads would spin on the kernel's cores
    start = time.perf_counter()
    (images, digits), test = load(folder, "train"), load(folder, "t10k")
    order = torch.randperm(len(images))
    chosen = torch.cat([order[digits[order] == digit][:PER_CLASS] for digit in range(10)])
    support, labels = images[chosen].requires_grad_(), digits[chosen]
    print(f"100 random images:    {accuracy(support, labels, test):.1%} of the test set")

    optimiser = torch.optim.Adam([support], lr=0.04)
    for _ in range(int(steps)):
        batch = torch.randint(len(images), (BATCH,))
        loss = (predict(support, labels, images[batch]) - targets(digits[batch])).square().mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    print(f"100 distilled images: {accuracy(support, labels, test):.1%} of the test set")
    print(f"{time.perf_counter() - start:.0f} s in all")

    sheet = support.detach().view(10, PER_CLASS, 28, 28).transpose(1, 2).reshape(280, -1)
    Image.fromarray((170 * sheet + 64).clamp(0, 255).byte().numpy()).save("distilled.png")


if __name__ == "__main__":
    main(*sys.argv[1:])
