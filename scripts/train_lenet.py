"""Train the bundled LeNet weights, and extract the bundled images from the test set.

Needs PyTorch and Debian's dataset-fashion-mnist. From the repository root:

    python -m scripts.train_lenet

It saves the weights of the last epoch, so the test images do not influence their selection.
"""

from pathlib import Path

import numpy as np
import torch
from torch import nn

from reference.lenet import network
from reference.lenet.files import read_idx, write_idx, write_weights

DATASET_DIRECTORY = Path("/usr/share/datasets/fashion-mnist")
EPOCHS, BATCH_SIZE, BUNDLED_IMAGE_COUNT = 8, 100, 1000


def load_dataset(split: str) -> tuple[torch.Tensor, torch.Tensor]:
    images = read_idx(DATASET_DIRECTORY / f"{split}-images-idx3-ubyte.gz")
    labels = read_idx(DATASET_DIRECTORY / f"{split}-labels-idx1-ubyte.gz")
    if split == "t10k":
        write_idx(network.IMAGES, images[:BUNDLED_IMAGE_COUNT])
        write_idx(network.LABELS, labels[:BUNDLED_IMAGE_COUNT])
    resized = np.concatenate([network.resize_images(batch) for batch in np.array_split(images, 60)])
    return torch.from_numpy(resized), torch.tensor(labels, dtype=torch.long)


def main() -> None:
    torch.manual_seed(0)
    (images, labels), (test_images, test_labels) = load_dataset("train"), load_dataset("t10k")
    conv1, conv2 = nn.Conv2d(1, 4, 7), nn.Conv2d(4, 16, 7)
    hidden_layer, output_layer = nn.Linear(1296, 32), nn.Linear(32, 10)
    model = nn.Sequential(
        *(conv1, nn.MaxPool2d(2), nn.ReLU()),
        *(conv2, nn.MaxPool2d(4, ceil_mode=True), nn.ReLU()),
        *(nn.Flatten(), hidden_layer, nn.ReLU(), output_layer),
    ).to(memory_format=torch.channels_last)
    optimiser = torch.optim.AdamW(model.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 5e-3, EPOCHS * len(images) // BATCH_SIZE)

    for epoch in range(EPOCHS):
        for batch_indices in torch.randperm(len(images)).split(BATCH_SIZE):
            optimiser.zero_grad()
            nn.functional.cross_entropy(model(images[batch_indices] / 255), labels[batch_indices]).backward()
            optimiser.step()
            schedule.step()
        with torch.no_grad():
            predictions = torch.cat([model(batch / 255).argmax(1) for batch in test_images.split(BATCH_SIZE)])
        is_correct = (predictions == test_labels).float()
        accuracy, bundled_accuracy = is_correct.mean(), is_correct[:BUNDLED_IMAGE_COUNT].mean()
        print(f"epoch {epoch + 1}: {accuracy:.4f}, bundled images {bundled_accuracy:.3f}")

    with torch.no_grad():
        conv1.weight /= 255  # the network takes raw pixel values
        layers = [
            (layer.weight.numpy(), layer.bias.numpy()) for layer in (conv1, conv2, hidden_layer, output_layer)
        ]
        write_weights(network.WEIGHTS, layers)


if __name__ == "__main__":
    main()
