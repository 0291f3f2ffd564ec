import gzip
import struct

import numpy as np
import pytest

from reference.errors import SetupError
from reference.lenet import network
from reference.lenet.files import read_idx, read_weights, write_weights


def test_resize_is_bilinear_with_half_pixel_centres():
    ramp = np.tile(np.arange(0, 252, 9, dtype=np.uint8), (1, 28, 1))
    expected = 9 * np.clip((np.arange(86) + 0.5) * 28 / 86 - 0.5, 0, 27)
    np.testing.assert_allclose(network.resize_images(ramp)[0, 0, 40], expected, atol=0.9)


def test_pool_keeps_partial_windows():
    x = np.random.default_rng(0).normal(size=(3, 2, 34, 34))
    padded = np.pad(x, [(0, 0), (0, 0), (0, 2), (0, 2)])
    expected = padded.reshape(3, 2, 9, 4, 9, 4).max(axis=(3, 5), initial=0)
    np.testing.assert_array_equal(network.apply_relu_and_pool(x, 4), expected)


def test_weights_file_has_the_courses_layout(tmp_path):
    write_weights(tmp_path / "copy.bin", read_weights(network.WEIGHTS))
    data = (tmp_path / "copy.bin").read_bytes()
    assert data == network.WEIGHTS.read_bytes()
    assert struct.unpack_from("<2i", data) == (10, 200)
    assert struct.unpack_from("<3i", data, 808) == (0, 0, 3152)
    (tmp_path / "cut.bin").write_bytes(data[:-4])
    with pytest.raises(SetupError, match="180,784 bytes; LeNet's weights file has 180,788"):
        read_weights(tmp_path / "cut.bin")


@pytest.mark.parametrize(
    ("byte_order", "name", "pack"), [("<", "images", bytes), (">", "images.gz", gzip.compress)]
)
def test_image_files_at_full_size_in_either_byte_order(byte_order, name, pack, tmp_path):
    bundled = network.LeNet.load(5)
    pixels = network.resize_images(bundled.images).tobytes()
    (tmp_path / name).write_bytes(pack(struct.pack(f"{byte_order}4I", 0x803, 5, 86, 86) + pixels))
    np.testing.assert_array_equal(network.LeNet.load(5, images=tmp_path / name).input(), bundled.input())


def test_a_non_idx_file_is_rejected():
    with pytest.raises(SetupError, match="not an IDX file"):
        read_idx(network.WEIGHTS)
