import numpy as np
import PIL.Image
import pytest
import SimpleITK as sitk
from PIL import ImageFilter

from multirater.data.backgrounds import resolve_backgrounds
from multirater.data.cases import Annotation
from multirater.data.masks import read_mask
from multirater.errors import InputError
from multirater.io.image import from_array

SIZE = (64, 48)
IMAGE = from_array(np.zeros(SIZE), 2)
BLACK, WHITE, RED, GREEN, BLUE = (0, 0, 0), (255, 255, 255), (255, 0, 0), (0, 255, 0), (0, 0, 255)


def coverage(x, y, radius):
    """The share of each (row, column) pixel that a disc covers."""
    rows, columns = (np.indices((SIZE[1] * 8, SIZE[0] * 8)) + 0.5) / 8
    return (np.hypot(columns - x, rows - y) < radius).reshape(SIZE[1], 8, SIZE[0], 8).mean(axis=(1, 3))


def random_disc(seed):
    return coverage(*np.random.default_rng(seed).uniform([20, 20, 5], [44, 28, 15]))


def painted(background, *layers):
    pixels = np.zeros((*SIZE[::-1], len(background))) + background
    for share, colour in layers:
        pixels += share[..., None] * (colour - pixels)
    return PIL.Image.fromarray(pixels.round().astype(np.uint8))


def indexed(indices, *colours):
    picture = PIL.Image.fromarray(indices.astype(np.uint8))
    picture.putpalette(np.ravel(colours).tolist())
    return picture


def seen(*paths):
    """Each rater's (row, column) labels."""
    (labels,) = resolve_backgrounds([[read_mask(Annotation(path.name, path), IMAGE)[0] for path in paths]])
    for label in labels:
        if label.fault:
            raise label.fault
    return [label.dense()[..., 0].T for label in labels]


def saved(path, picture, **options):
    picture.save(path, **options)
    return path


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("inverted", [False, True])
def test_a_mask_is_the_same_in_every_lossless_form(tmp_path, seed, inverted):
    mask = random_disc(seed) >= 0.5
    light = mask ^ inverted
    for name in ("png", "tif", "bmp", "gif", "ppm"):
        for mode in ("1", "L", "RGB"):
            PIL.Image.fromarray(light).convert(mode).save(tmp_path / f"{mode}.{name}")
    for name in ("png", "tif", "bmp", "gif"):
        indexed(light, BLACK, WHITE).save(tmp_path / f"palette.{name}")
        indexed(light * 7, (250, 240, 200), *[BLUE] * 7).save(tmp_path / f"tinted.{name}")
    PIL.Image.fromarray(light * np.uint16(65535)).save(tmp_path / "deep.png")
    PIL.Image.fromarray(light * np.float32(255)).save(tmp_path / "float.tif")
    PIL.Image.fromarray(light).save(tmp_path / "fax.tif", compression="group4")
    indexed(light, RED, GREEN).save(tmp_path / "one_bit.png", bits=1)
    indexed(light, RED, GREEN).save(tmp_path / "clear.gif", transparency=int(inverted))
    indexed(mask, BLACK, BLACK).save(tmp_path / "invisible.png")
    PIL.Image.fromarray(mask).convert("RGBA").save(tmp_path / "opaque.png")
    PIL.Image.fromarray(mask.astype(np.uint8)).save(tmp_path / "ones.png")
    for value in (1, 65535):
        deep = sitk.GetImageFromArray(np.dstack([mask * np.uint16(value)] * 3), isVector=True)
        sitk.WriteImage(deep, tmp_path / f"deep_colour_{value}.png")
    for path in tmp_path.iterdir():
        assert np.array_equal(seen(path)[0] > 0, mask), path.name


@pytest.mark.parametrize("hidden", [BLACK, WHITE, RED])
@pytest.mark.parametrize("pen", [BLACK, WHITE, RED])
@pytest.mark.parametrize("opacity", [255, 100])
def test_what_is_transparent_is_background(tmp_path, hidden, pen, opacity):
    share = random_disc(0)
    picture = painted(hidden, (share > 0, pen))
    picture.putalpha(PIL.Image.fromarray((share * opacity).round().astype(np.uint8)))
    (labels,) = seen(saved(tmp_path / "a.png", picture))
    assert np.array_equal(labels > 0, share > 0.5) or np.array_equal(labels > 0, share >= 0.5)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("colours", [(BLACK, WHITE), (WHITE, BLACK), (BLACK, RED), (WHITE, BLUE), (BLACK, (128,) * 3)])
@pytest.mark.parametrize(
    ("name", "quality"), [("a.png", 0), ("a.gif", 0), ("a.jpg", 100), ("a.jpg", 75), ("a.jpg", 40)]
)
def test_soft_edges_are_cut_at_half(tmp_path, seed, colours, name, quality):
    share = random_disc(seed)
    (labels,) = seen(saved(tmp_path / name, painted(colours[0], (share, colours[1])), quality=quality))
    assert len(np.unique(labels)) == 2
    certain = np.abs(share - 0.5) > (0.45 if quality else 0.02)
    assert ((labels > 0) != (share > 0.5))[certain].sum() <= (3 if quality == 40 else 0)


@pytest.mark.parametrize("name", ["a.png", "a.jpg"])
@pytest.mark.parametrize("colours", [(RED, GREEN), ((128,) * 3, WHITE), ((128, 0, 0), (0, 128, 0))])
@pytest.mark.parametrize("nested", [False, True])
def test_two_structures_with_soft_edges_stay_two(tmp_path, name, colours, nested):
    first, second = coverage(22, 24, 18), coverage(22 if nested else 53, 24, 8)
    picture = painted(BLACK, (first, colours[0]), (second, colours[1]))
    (labels,) = seen(saved(tmp_path / name, picture, quality=90))
    assert len(np.unique(labels)) == 3
    for region, value in (
        ((first >= 0.5) & (second < 0.5), labels[24, 8]),
        (second >= 0.5, labels[24, 22 if nested else 53]),
    ):
        assert ((labels == value) ^ region).sum() < 0.06 * region.sum()


@pytest.mark.parametrize("values", [(1, 2, 3, 4, 5), (50, 100, 150, 200, 250), (300, 301, 1000, 40000, 60000)])
@pytest.mark.parametrize("width", [1, 4])
def test_label_values_are_kept_even_in_thin_structures(tmp_path, values, width):
    labels = np.zeros(SIZE[::-1], np.min_scalar_type(max(values)))
    for index, value in enumerate(values, start=1):
        labels[5:40, 8 * index : 8 * index + width] = value
    assert np.array_equal(seen(saved(tmp_path / "a.png", PIL.Image.fromarray(labels)))[0], labels)


@pytest.mark.parametrize("high", [[255], [254, 255], [100, 101]])
def test_close_label_values_stay_apart_beside_high_ones(tmp_path, high):
    labels = np.zeros(SIZE[::-1], np.uint8)
    labels[5:40, 5:21] = [1] * 4 + [2, 3, 4, 5] + [6] * 4 + [high[0]] * 4
    labels[5:40, 30:40] = high[-1]
    assert np.array_equal(seen(saved(tmp_path / "a.png", PIL.Image.fromarray(labels)))[0], labels)


@pytest.mark.parametrize("inverted", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_a_mask_that_was_resized_blurred_or_once_a_jpeg_is_one_region(tmp_path, seed, inverted):
    mask = random_disc(seed) >= 0.5
    sharp = PIL.Image.fromarray(mask ^ inverted).convert("L")
    forms = [
        sharp.resize((96, 72), PIL.Image.NEAREST).resize(SIZE, kind) for kind in (PIL.Image.BICUBIC, PIL.Image.LANCZOS)
    ]
    forms += [sharp.filter(ImageFilter.GaussianBlur(radius)) for radius in (0.5, 1.5)]
    forms += [PIL.Image.open(saved(tmp_path / f"{quality}.jpg", sharp, quality=quality)) for quality in (75, 95, 100)]
    forms += [PIL.Image.fromarray(np.asarray(forms[2]) * np.uint16(257))]
    for index, form in enumerate(forms):
        (labels,) = seen(saved(tmp_path / "a.png", form))
        assert len(np.unique(labels)) == 2, index
        assert ((labels > 0) ^ mask).sum() < 0.12 * mask.sum(), index


@pytest.mark.parametrize("colours", [(BLACK, WHITE), (WHITE, BLACK)])
@pytest.mark.parametrize("quality", [75, 95])
@pytest.mark.parametrize("sides", [np.s_[20:22, 30:32], np.s_[5:40, 30], np.s_[5:40:4, 5:60]])
def test_thin_structures_survive_jpeg(tmp_path, colours, quality, sides):
    mask = np.zeros(SIZE[::-1], bool)
    mask[sides] = True
    (labels,) = seen(saved(tmp_path / "a.jpg", painted(colours[0], (mask, colours[1])), quality=quality))
    assert np.array_equal(labels, mask * 255)


def test_a_stray_grey_pixel_is_no_structure(tmp_path):
    mask = coverage(32, 24, 21) > 0.5
    picture = painted(WHITE, (mask, BLACK))
    picture.putpixel((32, 24), (24, 24, 24))
    assert np.array_equal(seen(saved(tmp_path / "a.png", picture))[0], mask * 255)


def test_labels_go_by_colour_whatever_the_order_of_the_palette(tmp_path):
    outer, inner = coverage(30, 24, 16) > 0.5, coverage(30, 24, 5) > 0.5
    first, second, third = seen(
        saved(tmp_path / "a.png", indexed(outer * 1 + inner, BLACK, RED, GREEN)),
        saved(tmp_path / "b.gif", indexed(2 - outer - inner, GREEN, RED, BLACK)),
        saved(tmp_path / "c.bmp", painted(WHITE, (outer, RED), (inner, GREEN))),
    )
    assert np.array_equal([second, third], [first, first])
    assert [(first == value).sum() for value in (first[24, 18], first[24, 30])] == [(outer ^ inner).sum(), inner.sum()]


def test_palettes_that_agree_keep_their_indices(tmp_path):
    labels = (coverage(30, 24, 16) > 0.5) * 1 + (coverage(30, 24, 5) > 0.5) * 2
    assert np.array_equal(seen(saved(tmp_path / "a.png", indexed(labels, BLACK, RED, BLUE, GREEN)))[0], labels)


@pytest.mark.parametrize("name", ["a.png", "a.jpg"])
def test_an_empty_mask_stays_empty(tmp_path, name):
    assert not seen(saved(tmp_path / name, painted(BLACK)))[0].any()


@pytest.mark.parametrize("name", ["a.png", "a.jpg"])
@pytest.mark.parametrize("channels", [1, 3])
def test_a_photograph_is_refused_as_a_mask(tmp_path, name, channels):
    coarse = np.random.default_rng(0).integers(0, 256, (12, 16, channels), np.uint8).squeeze()
    with pytest.raises(InputError, match=name):
        seen(saved(tmp_path / name, PIL.Image.fromarray(coarse).resize(SIZE)))


def test_small_label_values_in_a_jpeg_are_refused(tmp_path):
    with pytest.raises(InputError, match="a.jpg holds small label values"):
        seen(saved(tmp_path / "a.jpg", PIL.Image.fromarray((random_disc(0) > 0.5) * np.uint8(2))))
