import numpy as np
import pytest
from scipy import fft, ndimage

from pacbayes_jax import features

IMAGE = np.random.default_rng(0).random((20, 24, 2)).astype(np.float32)


def test_low_frequencies_are_the_damped_cosine_transform():
    damping = np.exp(-(np.indices((6, 6)) ** 2).sum(0) / 32)[..., None]
    expected = damping * fft.dctn(IMAGE, norm="ortho", axes=(0, 1))[:6, :6]
    np.testing.assert_allclose(features.low_frequencies(IMAGE, 6, 4.0), expected, atol=1e-5)


def test_pooling_is_a_sampled_gaussian_filter():
    square = IMAGE[:15, :15]
    blurred = ndimage.gaussian_filter(square, 1.35, mode="constant", truncate=8, axes=(0, 1))
    np.testing.assert_allclose(features.pool(square, 5), blurred[1::3, 1::3], atol=1e-5)


@pytest.mark.parametrize("directions", [6, 8])
def test_the_directions_add_up_to_the_gradient(directions):
    shares = np.reshape(features.oriented_gradients(IMAGE, directions, 1.0), (20, 24, 2, -1))
    angles = 2 * np.pi * np.arange(directions) / directions
    assert ((shares > 1e-6).sum(-1) <= 2).all()
    for order, part in (((0, 1), np.cos), ((1, 0), np.sin)):
        slope = ndimage.gaussian_filter(IMAGE, 1, order, mode="constant", truncate=8, axes=(0, 1))
        np.testing.assert_allclose(shares @ part(angles), slope, atol=1e-5)
