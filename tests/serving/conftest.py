import pytest

import keras_wiener as kw
import served


@pytest.fixture
def serve_model(tmp_path, caplog):
    """Return a function that exports a model and opens a client of TensorFlow's C++ loader."""
    if not served.LIBRARY.exists():
        pytest.skip("needs TensorFlow for Linux")

    def export_and_load(model, **options):
        caplog.clear()
        version = kw.export(model, tmp_path / "model", **options)
        assert not [record.message for record in caplog.records if record.levelname == "WARNING"]
        return served.load_client(version)

    return export_and_load
