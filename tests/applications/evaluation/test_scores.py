import numpy as np
import pytest
from skimage import metrics

from keras_wiener_applications.evaluation.scores import Scorer


def test_slices_are_pooled_by_valid_pixels_and_volumes_are_averaged():
    references, candidates = np.random.default_rng(0).random((2, 3, 24, 24, 1), np.float32)
    candidates[0] = references[0]
    references[1, 12:] = np.nan
    scorer = Scorer(3)
    rows = scorer.score_batch(references, candidates, ["volume", "volume", "image"])
    volume_psnr = -10 * np.log10(np.nanmean((references[:2] - candidates[:2]) ** 2))
    image_psnr = metrics.peak_signal_noise_ratio(references[2], candidates[2], data_range=1)
    assert (rows[0]["psnr"], rows[2]["psnr"]) == pytest.approx((100, image_psnr))
    assert scorer.compute_set_scores()["psnr"] == pytest.approx((volume_psnr + image_psnr) / 2)
    assert "as a whole" in scorer.get_notes()[0]
