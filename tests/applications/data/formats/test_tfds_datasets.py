import socket

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds

from keras_wiener_applications.data.sources import read_source
from keras_wiener_applications.errors import UserError


@pytest.fixture(autouse=True)
def temporary_data_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    monkeypatch.setattr(tfds.core.constants, "DATA_DIR", str(tmp_path))


@pytest.mark.parametrize(
    ("name", "shape"),
    [("mnist", (28, 28, 1)), pytest.param("celeb_a", (218, 178, 3), marks=pytest.mark.slow)],
)
def test_prepared_data_set_loads_offline(tmp_path, name, shape):
    images = np.random.default_rng(0).integers(0, 256, (5, *shape), np.uint8)
    rows = tf.data.Dataset.from_tensor_slices({"image": images, "label": np.arange(5)})
    features = {
        "image": tfds.features.Image(shape=shape),
        "label": tfds.features.ClassLabel(num_classes=5),
    }
    tfds.dataset_builders.store_as_tfds_dataset(
        name,
        "3.0.1",
        tfds.features.FeaturesDict(features),
        {"train": rows.skip(0).take(3), "test": rows.skip(3).take(2)},
        data_dir=tmp_path,
    )
    records = sorted(read_source(f"tfds:{name}"), key=lambda record: record.label)
    assert [record.split for record in records] == ["train"] * 3 + ["test"] * 2
    np.testing.assert_array_equal([record.pixels for record in records], images)
    assert {record.nominal_range for record in records} == {(0, 255)}
    with pytest.raises(UserError, match="the limit is 1 to 100"):
        next(read_source(f"tfds:{name}", max_pixels=100))


def test_unreachable_download_error_names_url(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unlistening_socket.getsockname()[1]}/images.zip"

        class Unreachable(tfds.core.GeneratorBasedBuilder):
            VERSION = tfds.core.Version("1.0.0")
            url_infos = dict.fromkeys([url])
            _split_generators = _generate_examples = None

            def _info(self):
                return self.dataset_info_from_configs()

        with pytest.raises(UserError, match=f"tfds:unreachable .* {url} is unreachable"):
            next(read_source("tfds:unreachable"))


def test_misspelled_name_raises():
    with pytest.raises(UserError, match=r"tfds:mnsit.* not found"):
        next(read_source("tfds:mnsit"))
