"""Exports of Keras models, run through TensorFlow's C++ loader."""

import imagecodecs
import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from keras.src.backend.tensorflow import rnn
from keras.src.backend.tensorflow.ops import nn

import keras_wiener as kw
import served
from keras_wiener import backend, inverse
from keras_wiener.serving import builders


def make_random_array(*shape):
    return np.random.default_rng(0).random(shape, np.float32)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)


@pytest.fixture
def fake_gpu(monkeypatch):
    monkeypatch.setattr(backend.tensorflow, "_has_visible_gpu", lambda: True)
    monkeypatch.setattr(nn, "_cpu_only", lambda: False)
    monkeypatch.setattr(rnn, "_is_gpu_available", lambda: True)


class XlaTanh(keras.Layer):
    @tf.function(jit_compile=True)
    def call(self, inputs):
        return tf.tanh(inputs)


@pytest.mark.slow
def test_trained_model_serves_tensors_and_files(serve_model):
    stack = [layers.Conv2D(3, 3, padding="same"), layers.BatchNormalization(), layers.Dropout(0.5)]
    model = keras.Sequential([keras.Input((None, None, 3)), *stack, XlaTanh()])
    model.compile("adam", kw.WienerLoss(), metrics=[kw.WienerMetric()])
    model.fit(make_random_array(4, 8, 8, 3), make_random_array(4, 8, 8, 3), verbose=0)
    image = np.uint8(255 * make_random_array(20, 30, 3))
    with serve_model(model, images=True) as client:
        for row_count in (1, 5):
            for invalid in (make_random_array(row_count, 9, 7, 2), make_random_array(9, 7, 3)):
                with pytest.raises(served.RequestError, match="shape_of_inputs"):
                    client("predict", inputs=invalid)
            x = make_random_array(row_count, 9, 7, 3)
            assert_close(client("serving_default", inputs=x)["outputs"], model(x))
        with pytest.raises(served.RequestError, match="image file format"):
            client("predict_bytes", image_bytes=[b"junk"])
        files = [bytes(imagecodecs.png_encode(x)) for x in (image, image[:9])]
        file = client("predict_bytes", image_bytes=files)["image_bytes"][0]
    expected = 255 * np.clip(model(image[None] / 255)[0], 0, 1)
    np.testing.assert_allclose(imagecodecs.png_decode(file), expected, atol=0.51)


@pytest.mark.parametrize(
    ("size", "white_level_16bit", "expected_level"),
    [(None, None, 4095), pytest.param(6, 1000, 1000, marks=pytest.mark.slow)],
)
def test_files_keep_their_depth_and_units(serve_model, size, white_level_16bit, expected_level):
    model = keras.Sequential([keras.Input((size, size, 3)), layers.Rescaling(0.5, 0.25)])
    service = builders.add_file_signatures(builders.build_model_service(model), white_level_16bit)
    values = make_random_array(6, 6, 3)
    images = np.uint8(255 * values), np.uint16(4000 * values)
    with serve_model(service) as client:
        files = [bytes(imagecodecs.png_encode(image)) for image in images]
        files = client("predict_bytes", image_bytes=files)["image_bytes"]
    for file, image, white_level in zip(files, images, (255, expected_level), strict=True):
        actual = imagecodecs.png_decode(file)
        assert actual.dtype == image.dtype
        np.testing.assert_allclose(actual, image / 2 + white_level / 4, atol=0.51)


def test_input_and_output_names_are_kept(serve_model):
    inputs = [keras.Input((4,), name=name) for name in ("Left-Image", "mask", "in")]
    features = inputs[0] * inputs[1] - inputs[2]
    outputs = [layers.Dense(2, name=name)(features) for name in ("score", "Box", None)]
    model, values = keras.Model(inputs, outputs), list(make_random_array(3, 5, 4))
    request = dict(zip(("Left-Image", "mask", "in"), values, strict=True))
    with serve_model(model) as client:
        actual = client("serving_default", **request)
    assert set(actual) == {"score", "Box", "outputs"}
    assert_close([actual[name] for name in ("score", "Box", "outputs")], model(values))


@pytest.mark.parametrize(
    ("nest_inputs", "nest_outputs", "expected"),
    [
        (lambda a, b: a, lambda y: y, ["inputs", "outputs"]),
        (lambda a, b: [a], layers.Dense(1, name="score"), ["inputs", "score"]),
        (lambda a, b: {"x": keras.Input((2,), name="x")}, lambda y: {"y": y}, ["x", "y"]),
        (
            lambda a, b: [a, b],
            lambda y: [y, -y],
            ["inputs_0", "inputs_1", "outputs_0", "outputs_1"],
        ),
        (lambda a, b: {"x": [a, b]}, lambda y: {"y": {"z": y}}, ["x_0", "x_1", "y_z"]),
    ],
)
def test_nested_and_unnamed_tensors_get_stable_names(nest_inputs, nest_outputs, expected):
    inputs = nest_inputs(keras.Input((2,)), keras.Input((2,)))
    features = layers.Conv1D(2, 1)(sum(keras.tree.flatten(inputs))[:, None])
    service = builders.build_model_service(keras.Model(inputs, nest_outputs(features)))
    endpoint = service.endpoints["predict"]
    outputs = endpoint.function(*(item.make_example_batch() for item in endpoint.inputs.values()))
    assert [*endpoint.inputs, *outputs] == expected


@pytest.mark.slow
def test_subclassed_model_is_served_from_an_example(serve_model):
    class Projection(keras.Model):
        def __init__(self):
            super().__init__()
            self.radon, self.dense = inverse.Radon((8, 8), 4), layers.Dense(1)

        def call(self, inputs):
            return {"rays": self.radon(self.dense(inputs["z"]) - inputs["a"])}

    model = Projection()
    x = {"z": make_random_array(5, 8, 8, 2), "a": make_random_array(5, 8, 8, 1)}
    expected = model(x)["rays"]
    with pytest.raises(ValueError, match="`example`"):
        serve_model(model)
    with serve_model(model, example=x) as client:
        with pytest.raises(served.RequestError, match="same number of rows"):
            client("predict", z=x["z"], a=x["a"][:1])
        assert_close(client("predict", **x)["rays"], expected)


@pytest.mark.slow
def test_lookup_tables_and_assets_are_initialized(serve_model, tmp_path):
    (tmp_path / "vocabulary.txt").write_text("cat\ndog\n")
    lookup = layers.StringLookup(vocabulary=str(tmp_path / "vocabulary.txt"))
    with serve_model(keras.Sequential([keras.Input((), dtype="string"), lookup])) as client:
        assert client("predict", inputs=[b"dog", b"cow"])["outputs"].tolist() == [2, 0]


def build_convolutional_model(rank, data_format):
    convolution, transposed = (getattr(layers, f"Conv{rank}D{x}") for x in ("", "Transpose"))
    options = {"data_format": data_format, "padding": "same"}
    stack = [
        convolution(8, 3, groups=2, activation="relu", **options),
        convolution(16, 3, groups=8, **options),
        convolution(4, 2, groups=4, dilation_rate=2, **options),
        convolution(4, 3, strides=(2, 1, 2)[:rank], **options),
        layers.BatchNormalization(axis=1 if data_format == "channels_first" else -1),
        getattr(layers, f"MaxPooling{rank}D")(2, strides=1, **options),
        transposed(3, 3, strides=(1, 2, 2)[:rank], **options),
    ]
    if rank < 3:
        stack.append(getattr(layers, f"SeparableConv{rank}D")(2, 3, **options))
    sizes = [None] * rank
    shape = (4, *sizes) if data_format == "channels_first" else (*sizes, 4)
    return keras.Sequential([keras.Input(shape), *stack])


@pytest.mark.parametrize(
    "rank", [pytest.param(1, marks=pytest.mark.slow), 2, pytest.param(3, marks=pytest.mark.slow)]
)
@pytest.mark.parametrize(
    ("data_format", "has_gpu"),
    [
        pytest.param("channels_last", False, marks=pytest.mark.slow),
        pytest.param("channels_first", False, marks=pytest.mark.slow),
        ("channels_first", True),
    ],
)
def test_grouped_and_channels_first_convolutions_need_no_xla(
    serve_model, monkeypatch, request, rank, data_format, has_gpu
):
    reference, model = (build_convolutional_model(rank, x) for x in ("channels_last", data_format))
    model.set_weights(reference.get_weights())
    x = make_random_array(2, *(9, 6, 5)[:rank], 4)
    expected = reference(x)
    if data_format == "channels_first":
        x, expected = np.moveaxis(x, -1, 1), np.moveaxis(expected, -1, 1)
    if has_gpu:
        request.getfixturevalue("fake_gpu")
    monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", "0")  # oneDNN would hide the missing kernels.
    with serve_model(model) as client:
        assert_close(client("predict", inputs=x)["outputs"], expected)


@pytest.mark.slow
def test_export_does_not_depend_on_a_gpu(serve_model, request):
    class DeviceDependent(keras.Layer):
        def call(self, inputs):
            with tf.device("/GPU:0"):
                return inputs + float(backend.is_gpu_available())

    stack = [layers.Bidirectional(layers.LSTM(2, return_sequences=True)), layers.GRU(2)]
    model = keras.Sequential([keras.Input((5, 3)), *stack, DeviceDependent()])
    x = make_random_array(2, 5, 3)
    expected = model(x)
    request.getfixturevalue("fake_gpu")
    with serve_model(model) as client:
        assert_close(client("predict", inputs=x)["outputs"], expected)
    assert stack[1].use_cudnn == "auto"
