import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

from kregbayes.datasets.tables import Tables
from kregbayes.errors import InputError

GRAY = np.arange(48, dtype=np.uint8).reshape(6, 8) * 5


def load_images(directory, images, header="state_x,image", **options):
    (directory / "frames").mkdir(exist_ok=True)
    rows = []
    for name, image in images.items():
        if image is not None:
            image.save(directory / "frames" / name)
        rows.append(f"1,frames/{name}" if name else "1,")
    (directory / "table.csv").write_text("\n".join([header, *rows]))
    return Tables(str(directory / "table.csv"), **options).load(0, test=False)


def test_bit_depth_color_mode_and_size_do_not_change_the_grayscale_pixels(tmp_path):
    images = {
        "gray.png": Image.fromarray(GRAY),
        "Color.BMP": Image.fromarray(GRAY).convert("RGB"),
        "deep.png": Image.fromarray(GRAY.astype(np.uint16) * 257),
        "large.tif": Image.fromarray(GRAY.repeat(3, axis=0).repeat(3, axis=1)),
        "": None,
    }
    dataset = load_images(tmp_path, images)
    pixels = dataset.train.observations.to_numpy()
    assert dataset.frame_shape == (6, 8)
    assert_allclose(pixels[:4], np.tile(GRAY.ravel() / 255, (4, 1)), atol=1e-6)
    assert np.isnan(pixels[4]).all()


def test_large_image_is_downscaled_unless_pixel_names_set_the_shape(tmp_path):
    large_image = {"a.jpg": Image.new("RGB", (1600, 1200), "white")}
    assert load_images(tmp_path, large_image).frame_shape == (96, 128)
    names = list(load_images(tmp_path, {"b.png": Image.fromarray(GRAY)}).train.observations)
    assert list(load_images(tmp_path, large_image, observations=names).train.observations) == names


def test_digest_depends_on_the_pixels(tmp_path):
    first, second = (
        load_images(tmp_path, {"a.png": Image.fromarray(pixels)}) for pixels in (GRAY, GRAY + 1)
    )
    assert first.digests["pixels"] != second.digests["pixels"]


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (None, r"line 3, column 'image': there is no image file .*b\.png"),
        (Image.new("L", (8, 20)), r"b\.png is 8 × 20 pixels"),
        (Image.new("1", (9000, 8000)), r"b\.png has more than 64,000,000 pixels"),
    ],
)
def test_invalid_image_error_names_the_file(tmp_path, second, message):
    with pytest.raises(InputError, match=message):
        load_images(tmp_path, {"a.png": Image.fromarray(GRAY), "b.png": second})


def test_non_image_file_error_names_the_file(tmp_path):
    (tmp_path / "table.csv").write_text("state_x,image\n1,table.csv\n")
    with pytest.raises(InputError, match=r"image .*table\.csv cannot be read"):
        Tables(str(tmp_path / "table.csv")).load(0)


def test_numeric_and_image_observations_together_are_rejected(tmp_path):
    image = {"a.png": Image.fromarray(GRAY)}
    options = {"header": "obs_a,image", "states": []}
    with pytest.raises(InputError, match="both numbers and images"):
        load_images(tmp_path, image, **options)


def test_invalid_image_header_raises_input_error(tmp_path):
    (tmp_path / "a.pgm").write_bytes(b"P5 8 x 255 ")
    (tmp_path / "table.csv").write_text("state_x,image\n1,a.pgm\n")
    with pytest.raises(InputError, match=r"image .*a\.pgm cannot be read"):
        Tables(str(tmp_path / "table.csv")).load(0)


def test_unsupported_color_mode_raises_input_error(tmp_path):
    with pytest.raises(InputError, match=r"image .*a\.tif cannot be read"):
        load_images(tmp_path, {"a.tif": Image.new("LAB", (8, 6))})


def test_alpha_channel_and_float_pixels_give_the_grayscale_pixels(tmp_path):
    black, gray = Image.new("L", (8, 6)), Image.fromarray(GRAY)
    for images in (
        {
            "a.png": Image.merge("LA", [black, gray]),
            "b.png": Image.merge("RGBA", [black] * 3 + [gray]),
        },
        {"a.tif": Image.fromarray(np.float32(GRAY)), "b.png": gray.convert("RGBA")},
        {"a.tif": Image.fromarray(np.float32(GRAY / 255))},
    ):
        for pixels in load_images(tmp_path, images).train.observations.to_numpy():
            assert_allclose(pixels, GRAY.ravel() / 255, atol=1e-6)


def test_dark_float_image_has_the_white_level_of_the_others(tmp_path):
    images = {name: Image.new("F", (8, 6), value) for name, value in (("a.tif", 1), ("b.tif", 255))}
    dataset = load_images(tmp_path, images)
    assert_allclose(dataset.train.observations.iloc[:, 0], [1 / 255, 1])
    assert dataset.files.options["white_level"] == 255


def test_empty_image_column_error_names_the_table(tmp_path):
    with pytest.raises(InputError, match=r"table\.csv: the column 'image' names no image"):
        load_images(tmp_path, {"": None})
