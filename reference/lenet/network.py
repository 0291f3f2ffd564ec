"""LeNet's forward pass."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from reference.arrays import Floats, map_chunks
from reference.errors import SetupError
from reference.lenet.files import Layer, read_idx, read_weights

INPUT_SIZE = 86
DATA_DIRECTORY = Path(__file__).parent / "data"
WEIGHTS, IMAGES, LABELS = (
    DATA_DIRECTORY / "weights.bin",
    DATA_DIRECTORY / "images.idx",
    DATA_DIRECTORY / "labels.idx",
)
_POOL_SIZES = (2, 4)

# (layer index, input, weights, bias) -> output
type Convolve = Callable[[int, Floats, Floats, Floats], Floats]


def _compute_bilinear_taps(size: int) -> list[tuple[NDArray[np.intp], NDArray[np.int32]]]:
    """Return the two source indices of each of INPUT_SIZE half-pixel centres, and their weights x 2048."""
    centres = (np.arange(INPUT_SIZE) + 0.5) * size / INPUT_SIZE - 0.5
    lower_indices = np.floor(centres).astype(np.intp)
    weight = np.rint(2048 * (centres - lower_indices)).astype(np.int32)
    return [(lower_indices.clip(0, size - 1), 2048 - weight), ((lower_indices + 1).clip(0, size - 1), weight)]


def resize_images(images: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Resize `images` bilinearly to the network's input shape, N x 1 x 86 x 86.

    This rounds as OpenCV's fixed-point resize does. Exact arithmetic changes some pixels by one, which is
    enough to move the course's weights from their published accuracy of 0.886 to 0.887.
    """
    height, width = images.shape[-2:]
    planes = images.reshape(len(images), 1, height, width)
    rows = (
        np.add(
            *(
                planes[..., column_indices] * weights
                for column_indices, weights in _compute_bilinear_taps(width)
            )
        )
        >> 4
    )
    quarter_values = np.add(
        *(
            rows[:, :, row_indices] * weights[:, None] >> 16
            for row_indices, weights in _compute_bilinear_taps(height)
        )
    )
    resized: NDArray[np.uint8] = ((quarter_values + 2) >> 2).astype(np.uint8, order="C")
    return resized


def apply_relu_and_pool(x: Floats, size: int) -> Floats:
    """Apply ReLU, then a max-pool that keeps the partial windows at the edges."""
    batch, channels, height, width = x.shape
    pooled = np.zeros((batch, channels, -(-height // size), -(-width // size)), x.dtype)

    def pool_chunk(chunk: slice) -> None:
        rows = x[chunk, :, ::size].copy()
        for shift in range(1, size):
            shifted_rows = x[chunk, :, shift::size]
            np.maximum(
                rows[:, :, : shifted_rows.shape[2]], shifted_rows, out=rows[:, :, : shifted_rows.shape[2]]
            )
        for shift in range(size):
            shifted_columns = rows[..., shift::size]
            target = pooled[chunk, :, :, : shifted_columns.shape[3]]
            np.maximum(target, shifted_columns, out=target)

    map_chunks(pool_chunk, batch, x[0].size // 4)
    return pooled


@dataclass(frozen=True)
class LeNet:
    layers: list[Layer]
    images: NDArray[np.uint8]
    labels: NDArray[np.uint8]

    @classmethod
    def load(
        cls, batch: int, weights: Path = WEIGHTS, images: Path = IMAGES, labels: Path = LABELS
    ) -> "LeNet":
        image_array, label_array = read_idx(images), read_idx(labels)
        if (
            image_array.ndim < 3
            or len(image_array) < batch
            or image_array[0].size != np.prod(image_array.shape[-2:])
        ):
            raise SetupError(
                f"{images} must hold at least {batch} grey images; its shape is {image_array.shape}."
            )
        if label_array.ndim != 1 or len(label_array) < batch:
            raise SetupError(f"{labels} must hold at least {batch} labels; its shape is {label_array.shape}.")
        return cls(read_weights(weights), image_array[:batch], label_array[:batch])

    def input(self) -> Floats:
        return resize_images(self.images).astype(np.float32)

    def scores(self, x: Floats, convolve: Convolve) -> Floats:
        """Return each image's ten class scores. The final softmax is omitted: it preserves their order."""
        for layer_index, size in enumerate(_POOL_SIZES):
            x = apply_relu_and_pool(convolve(layer_index, x, *self.layers[layer_index]), size)
        (hidden_weights, hidden_bias), (output_weights, output_bias) = self.layers[2:]
        # Use einsum, because BLAS leaves threads spinning that would disturb the timing on a CPU device.
        x = np.maximum(np.einsum("ni,oi->no", x.reshape(len(x), -1), hidden_weights) + hidden_bias, 0)
        scores: Floats = np.einsum("ni,oi->no", x, output_weights) + output_bias
        return scores
