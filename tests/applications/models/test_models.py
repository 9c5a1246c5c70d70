import keras
import numpy as np
import pytest

from keras_wiener_applications.models import build_autoencoder, build_unet


def test_autoencoder_equals_decoder_of_encoder():
    model, images = build_autoencoder((16, 24, 3), latent_size=5), np.ones((2, 16, 24, 3))
    codes = model.get_layer("encoder")(images)
    assert codes.shape == (2, 5)
    np.testing.assert_array_equal(model.get_layer("decoder")(codes), model(images))
    with pytest.raises(ValueError, match="divisible by 4"):
        build_autoencoder((30, 30, 1))


@pytest.mark.parametrize("linear_path", [0, 9])
def test_unet_accepts_any_size_and_reloads(tmp_path, linear_path):
    model, rng = build_unet(linear_path=linear_path), np.random.default_rng(0)
    model.set_weights([0.1 * rng.normal(size=weight.shape) for weight in model.weights])
    model.save(tmp_path / "unet.keras")
    loaded = keras.saving.load_model(tmp_path / "unet.keras")
    for shape in ((1, 16, 16, 1), (2, 13, 22, 1)):
        images = rng.random(shape, np.float32)
        assert model(images).shape == shape
        np.testing.assert_allclose(loaded.predict(images, verbose=0), model(images), atol=1e-5)
