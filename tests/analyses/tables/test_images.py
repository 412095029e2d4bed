import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from statenc.analyses.tables.files.frames import as_frame
from statenc.analyses.tables.schema import Schema
from statenc.ppl_models.errors import InputError

FACES = np.random.default_rng(0).integers(10, 240, (30, 4, 5)).astype("uint8")
FACES[:, 0, 0] = 10
STROKES = np.where(FACES > 170, FACES, 0).astype("uint8")


@pytest.mark.parametrize(
    ("images", "kind", "top"),
    [
        (FACES, "continuous", 255),
        (FACES.astype(float), "continuous", 255),
        (FACES.reshape(10, 4, 5, 3), "continuous", 255),
        (STROKES, "proportion", 255),
        (STROKES / 255, "proportion", 1),
        (STROKES > 0, "binary", 1),
        ((STROKES > 0) * np.uint8(255), "binary", 255),
    ],
)
def test_every_pixel_is_kept_on_one_scale(images, kind, top):
    frame = as_frame(images).assign(label="a")
    schema = Schema.infer(frame)
    values = schema.encode(as_frame(images)).values
    pixels = images[0].size
    assert [feature.kind for feature in schema.features] == [kind] * pixels
    assert schema.describe().set_aside["label"] == "not a pixel"
    assert not schema.named
    assert_allclose(values, images.reshape(-1, pixels) / top)
    assert_allclose(schema.log_jacobian(frame), 0 if kind == "binary" else -pixels * np.log(top))
    restored = schema.to_array(schema.decode(values, rounded=True))
    assert restored.dtype == images.dtype
    assert_allclose(restored, images, atol=1e-12)
    assert Schema.from_json(schema.to_json()) == schema


def test_simulated_pixels_are_clipped_and_whole():
    schema = Schema.infer(as_frame(FACES))
    assert schema.features[0].step == pytest.approx(1 / 255)
    rows = schema.decode(np.repeat([[-0.2], [0.401], [1.3]], 20, 1), rounded=True)
    assert_array_equal(rows[7], [0, 102, 255])


def test_blank_pixels_are_masked():
    images = np.where(FACES.max() == FACES, np.nan, FACES)
    schema = Schema.infer(as_frame(images))
    assert_array_equal(schema.encode(as_frame(images)).mask, ~np.isnan(images).reshape(30, 20))


def test_unscaled_pixels_are_continuous():
    schema = Schema.infer(as_frame(STROKES), scale=False)
    assert schema.features[0].kind == "continuous"
    assert_array_equal(schema.encode(as_frame(STROKES)).values, STROKES.reshape(30, 20))


def test_later_images_must_be_like_the_training_images():
    grey, binary = (Schema.infer(as_frame(images)) for images in (STROKES / 255, STROKES > 0))
    assert grey.encode(as_frame(np.full((1, 4, 5, 1), 1 + 1e-7))).values.max() == 1
    with pytest.raises(InputError, match="between 0 and 1"):
        grey.encode(as_frame(STROKES))
    with pytest.raises(InputError, match="were 0 or 1"):
        binary.encode(as_frame(STROKES / 255))
    with pytest.raises(InputError, match=r"shape \(5, 4\), but the model takes \(4, 5\)"):
        grey.encode(as_frame(np.zeros((2, 5, 4))))
