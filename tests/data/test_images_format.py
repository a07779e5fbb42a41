import numpy as np
import pytest
from PIL import Image
from support.datasets import model_input, read_all, write

from pytest_model_matrix.datasets import open_dataset
from pytest_model_matrix.datasets.images import Images
from pytest_model_matrix.errors import SetupError

GREY = np.arange(24, dtype=np.uint8).reshape(4, 6) * 10
RGB = np.stack([GREY] * 3, axis=-1)
BYTES = model_input("x", "uint8", None, 3, None, None)
ORIENTATION = 0x0112


def save(path, picture=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (picture or Image.fromarray(RGB)).save(path, **options)


def turned_by_exif():
    exif = Image.Exif()
    exif[ORIENTATION] = 6
    return Image.fromarray(np.rot90(RGB)), {"exif": exif}


@pytest.mark.parametrize(
    ("name", "picture", "options"),
    [
        ("grey.png", Image.fromarray(GREY), {}),
        ("grey with alpha.PNG", Image.fromarray(GREY).convert("LA"), {}),
        ("alpha.png", Image.fromarray(RGB).convert("RGBA"), {}),
        ("cmyk.tiff", Image.fromarray(RGB).convert("CMYK"), {}),
        ("palette.png", Image.fromarray(GREY).convert("P"), {"transparency": bytes([255, 128] * 128)}),
        ("palette.gif", Image.fromarray(GREY).convert("P"), {}),
        ("16-bit.png", Image.fromarray(GREY.astype(np.uint16) * 257), {}),
        ("16-bit.pgm", Image.fromarray(GREY.astype(np.uint16) * 257), {}),
        ("turned.png", *turned_by_exif()),
        ("really a png.jpg", Image.fromarray(RGB), {"format": "PNG"}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.filterwarnings("error")
def test_a_picture_gives_the_same_pixels_however_it_was_saved(tmp_path, name, picture, options):
    save(tmp_path / name, picture, **options)
    pixels, labels = read_all(Images(path=str(tmp_path)), BYTES)
    assert np.array_equal(pixels[0], RGB.transpose(2, 0, 1))
    assert labels is None


def test_a_picture_is_resized_cropped_and_normalized(tmp_path):
    picture = Image.fromarray(np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8))
    save(tmp_path / "a.png", picture)
    keys = Images(
        path=str(tmp_path), resize=[10], crop=[8, 9], mean=[0.1, 0.2, 0.3], std=[0.5], layout="NHWC"
    )
    resized = np.asarray(picture.resize((15, 10), Image.Resampling.BILINEAR))
    expected = (resized[1:9, 3:12] / 255 - [0.1, 0.2, 0.3]) / 0.5
    assert np.allclose(read_all(keys, model_input("x", "float32", None, 8, 9, 3))[0][0], expected, atol=1e-6)


def test_a_model_with_one_channel_gets_grey(tmp_path):
    save(tmp_path / "a.png")
    pixels, _ = read_all(Images(path=str(tmp_path)), model_input("x", "uint8", None, 1, 4, 6))
    assert np.array_equal(pixels[0, 0], GREY)


@pytest.mark.parametrize(
    ("folders", "classes", "labels"),
    [
        (["cat", "dog", "emu"], [], [0, 1, 2]),
        (["cat", "dog", "emu"], ["emu", "fox", "cat", "dog"], [2, 3, 0]),
        (["0", "10", "2"], [], [0, 10, 2]),
    ],
)
def test_folders_are_classes_and_stray_files_are_passed_over(tmp_path, folders, classes, labels):
    for folder in folders:
        save(tmp_path / folder / "a.png")
    for stray in ("Thumbs.db", ".DS_Store", "._a.png", "notes.txt"):
        write(tmp_path / folders[0] / stray, "stray")
    for stray in ("README.md", "__MACOSX/cat/._a.png", ".ipynb_checkpoints/a.png"):
        write(tmp_path / stray, "stray")
    keys = Images(path=str(tmp_path), classes=classes)
    assert read_all(keys, BYTES)[1] == labels
    assert open_dataset(keys).describe(1) == f"{folders[1]}/a.png"


@pytest.mark.parametrize(
    "listing",
    [
        "sub/my cat v1.2.png 7\nb.png 2\n",
        "\ufeffsub\\my cat v1.2.png\t7\r\n\r\n./b.png\t2",
        '"sub/my cat v1.2.png",7\nb.png, 2.0\n',
    ],
)
def test_a_list_of_labels_names_the_pictures(tmp_path, listing):
    for name in ("sub/my cat v1.2.png", "b.png", "unlisted.png"):
        save(tmp_path / name)
    samples = open_dataset(Images(path=str(tmp_path), labels=write(tmp_path / "labels.txt", listing)))
    assert [samples.describe(0), samples.describe(1)] == ["sub/my cat v1.2.png", "b.png"]
    assert samples.labels.tolist() == [7, 2]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("gone.png 1", "there is no file gone.png"),
        ("a.png", "expected 'file label'"),
        ("a.png cat", "'cat' is not a class number; list the class names.* under 'classes'"),
        ("../a.png 1", "inside it"),
    ],
)
def test_a_faulty_list_is_named_by_its_line(tmp_path, line, message):
    save(tmp_path / "a.png")
    with pytest.raises(SetupError, match=f"labels.txt:2: .*{message}"):
        open_dataset(
            Images(path=str(tmp_path), labels=write(tmp_path / "labels.txt", f"a.png 0\n{line}\n"))
        ).stored_labels.classes()


@pytest.mark.parametrize(
    ("spoil", "settings", "message"),
    [
        (lambda folder: write(folder / "cat/b.jpg", "<html>"), {}, "b.jpg: cannot be read as a picture"),
        (lambda folder: save(folder / "loose.png"), {}, "loose.png lies beside the class folders"),
        (lambda folder: save(folder / "cat/b.png", Image.new("L", (9, 9))), {}, "b.png differs in size"),
        (
            lambda folder: save(folder / "cat/b.tif", Image.new("F", (6, 4))),
            {},
            "b.tif: .*which value is white",
        ),
        (lambda folder: (folder / "cat/a.png").unlink(), {}, "the dataset is empty"),
        (lambda folder: None, {"crop": [5]}, "a.png: at 4 by 6 it is smaller than 'crop'"),
        (lambda folder: None, {"classes": ["cats"]}, "'cat' is not one of 'classes'"),
    ],
)
def test_a_faulty_folder_fails_and_names_the_file(tmp_path, spoil, settings, message):
    save(tmp_path / "cat/a.png")
    spoil(tmp_path)
    with pytest.raises(SetupError, match=message):
        read_all(Images(path=str(tmp_path), **settings), BYTES)


@pytest.mark.parametrize(
    ("listing", "keys"),
    [
        ("filename,label\n0.png,1\n1.png,0\n", {}),
        ("\ufeffId;Breed\r\n0;St. Bernard\r\n1;pug\r\n;\r\n", {}),
        (",width,file,class\n1,6,0.png,1\n0,6,1.png,0\n", {}),
        ("a,b,c\n0,1,0\n1,0,1\n", {"label": "b", "inputs": {"x": "c"}}),
        ("6 1 0.png\n6 0 1.png\n", {"columns": ["width", "label", "file"]}),
        ("0,1\n1,0\n", {}),
        ("sep=;\nEach image of May\n\nfile;label\n0.png;1\n1.png;0\n", {}),
        ("0.png\t1\t0\t5\n1.png\t0\t1\t5\n", {}),
        ("0.png  St. Bernard\n1.png pug\n", {}),
        ("1\n0\n", {}),
        ("St. Bernard\npug\n\n", {}),
    ],
)
def test_a_list_of_labels_may_take_any_usual_form(tmp_path, listing, keys):
    for name in ("0.png", "1.png"):
        save(tmp_path / name)
    labels = write(tmp_path / "labels.txt", listing)
    samples = open_dataset(Images(path=str(tmp_path), labels=labels, classes=["pug", "St. Bernard"], **keys))
    assert {samples.describe(at): it for at, it in enumerate(samples.labels)} == {"0.png": 1, "1.png": 0}


@pytest.mark.parametrize(
    ("listing", "message"),
    [
        ("gone,1\n2,0\n", ":1: there is no file gone"),
        ("1\n0\n1\n", "only labels, and 10.jpg may come before or after 2.png"),
        ("10 1\n", ":1: 10 may be 10.jpg or 10.png"),
        ("file,width,height\n2.png,6,4\n", "say with 'label' which"),
    ],
)
def test_an_ambiguous_list_is_refused(tmp_path, listing, message):
    for name in ("2.png", "10.png", "10.jpg"):
        save(tmp_path / name)
    with pytest.raises(SetupError, match=message):
        open_dataset(Images(path=str(tmp_path), labels=write(tmp_path / "labels.txt", listing)))


def test_one_scale_is_refused_for_pictures_of_two_depths(tmp_path):
    save(tmp_path / "a.png")
    save(tmp_path / "b.png", Image.fromarray(GREY.astype(np.uint16)))
    with pytest.raises(SetupError, match=r"a\.png has uint8 and b\.png has uint16"):
        read_all(Images(path=str(tmp_path), scale=4095), model_input())


def test_a_listed_name_matches_however_its_accents_are_written(tmp_path):
    save(tmp_path / "caf\u00e9.png")
    labels = write(tmp_path / "labels.txt", "cafe\u0301.png 1\ncafe\u0301 0\n")
    assert read_all(Images(path=str(tmp_path), labels=labels), BYTES)[1] == [1, 0]
