"""Assignment with a made-up face model, OpenCV's loaders on tiny ONNX files, and dlib's real weights on a photo."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps
from skimage import data

from vacot_agent.checklist import Item
from vacot_agent.errors import ConfigError
from vacot_agent.rewards.faces import Face, FaceMatcher, FaceModel, FaceSettings, opencv, person_in

ANN, BOB, CAT, DAN = np.eye(4)


class Staged(FaceModel):
    """It sees in each picture the faces that `photo` was told of."""

    same_above, other_below = 0.6, 0.3

    def __init__(self):
        self.cast, self.searches = [], 0

    def photo(self, *people):
        """From left to right. Each is an embedding, or that with a width in pixels and changes to its Face."""
        cast = {}
        for place, person in enumerate(people):
            embedding, width, changes = person if isinstance(person, tuple) else (person, 80, {})
            cast[replace(Face((place / 4, 0.0, place / 4 + width / 400, width / 400)), **changes)] = embedding
        self.cast.append(cast)
        return Image.new("L", (400, 400), len(self.cast) - 1)

    def detect(self, image):
        self.searches += 1
        return list(self.cast[image.getpixel((0, 0))])

    def embed(self, image, faces):
        return [self.cast[image.getpixel((0, 0))][face] for face in faces]


def items(*sources):
    return [Item(check_type="identity", source=source) for source in sources]


def compare(sources, references, image):
    model = Staged()
    photos = [model.photo(*people) for people in references]
    return FaceMatcher(model=model).compare(items(*sources), photos, model.photo(*image))


def outcomes(*arguments):
    return [match.status + "!" * match.sure for match in compare(*arguments)]


WOMAN, MAN = "the woman in image_1", "the man in image_2"
PROFILE = {"landmarks": ((0.1, 0.1), (0.11, 0.1))}


@pytest.mark.parametrize(
    ("sources", "references", "image", "expected"),
    [
        ([WOMAN, MAN], [[ANN], [BOB]], [BOB, CAT, ANN], ["same!", "same!"]),
        ([WOMAN, MAN], [[ANN], [BOB]], [ANN, ANN], ["same!", "different!"]),
        ([WOMAN, MAN], [[ANN], [BOB]], [1.1 * ANN + BOB], ["same!", "no_face_in_image"]),
        ([WOMAN], [[ANN]], [CAT], ["different!"]),
        ([WOMAN], [[ANN]], [ANN + 2 * CAT], ["different"]),
        ([WOMAN], [[ANN]], [(CAT, 40, {})], ["different"]),
        ([WOMAN], [[ANN]], [(CAT, 80, PROFILE)], ["different"]),
        ([WOMAN], [[(ANN, 80, PROFILE)]], [CAT], ["different"]),
        ([WOMAN], [[ANN]], [CAT, (ANN, 80, {"confidence": 0.75})], ["different"]),
        ([WOMAN], [[ANN]], [CAT, (DAN, 20, {})], ["different!"]),
        ([WOMAN], [[ANN]], [(ANN, 20, {})], ["no_face_in_image"]),
        ([WOMAN], [[]], [ANN], ["no_face_in_reference"]),
        ([WOMAN], [[ANN, (BOB, 40, {})]], [BOB], ["different!"]),
        ([WOMAN], [[ANN, (BOB, 99, {"confidence": 0.85})]], [BOB], ["different!"]),
        ([WOMAN], [[ANN, BOB]], [BOB], ["same"]),
        (["the woman on the left in image_1"], [[ANN, BOB]], [BOB], ["different!"]),
        ([WOMAN, "the man in image_1"], [[ANN, BOB]], [ANN, CAT], ["same", "different"]),
        ([WOMAN, "the lady in image_1"], [[ANN]], [ANN], ["same!", "same!"]),
        (["the woman in image_1 and image_2"], [[ANN, BOB], [ANN]], [BOB], ["different!"]),
        (["the couple in image_1"], [[ANN, BOB]], [BOB, ANN], ["same!"]),
        (["the couple in image_1"], [[ANN, BOB]], [ANN, CAT], ["different!"]),
        (["the couple in image_1"], [[ANN, BOB]], [ANN], ["no_face_in_image"]),
        (["the hat in image_1"], [[ANN]], [BOB], ["not_a_person"]),
        (["the main subject in image_1"], [[ANN]], [BOB], ["different!"]),
        (["the main subject in image_1"], [[(ANN, 80, {"confidence": 0.89})]], [BOB], ["not_a_person"]),
        (["the main subject in image_1"], [[(ANN, 36, {})]], [BOB], ["not_a_person"]),
    ],
)
def test_faces_are_given_to_the_right_items(sources, references, image, expected):
    assert outcomes(sources, references, image) == expected


def test_a_match_says_where_both_faces_are():
    [match] = compare(["the man in image_1 and image_2"], [[ANN + BOB], [BOB]], [CAT, 3 * BOB])
    assert (match.reference, match.reference_box, match.box) == (2, (0, 0, 0.2, 0.2), (0.25, 0, 0.45, 0.2))
    assert (match.similarity, match.value) == (1, 1)


@given(st.permutations(range(4)), st.integers(0, 4))
def test_each_face_serves_one_person_in_any_order(order, shown):
    people = np.eye(4) + 0.5  # they are all alike enough to pass for each other
    sources = [f"the person in image_{number}" for number in range(1, 5)]
    matches = compare(sources, [[person] for person in people], [people[index] for index in order[:shown]])
    places = [round(match.box[0] * 4) if match.box else None for match in matches]
    assert places == [order.index(index) if index in order[:shown] else None for index in range(4)]


def test_a_recipes_thresholds_replace_the_models_and_references_are_searched_once():
    model = Staged()
    matcher, reference = FaceMatcher(FaceSettings(same_above=0.2), model), model.photo(ANN)
    matches = [matcher.compare(items(WOMAN), [reference], model.photo(ANN + far * CAT))[0] for far in (3, 9)]
    assert [(match.status, match.value > 0.5) for match in matches] == [("same", True), ("different", False)]
    assert matcher.thresholds == (0.2, 0.2) and model.searches == 3


@pytest.mark.parametrize(
    ("kind", "phrases"),
    [
        ("one", ["the man", "the young Woman with a dog", "my grandma", "the businessman holding a toy", "her"]),
        ("several", ["the two women", "the couple", "the man and the woman"]),
        (
            "maybe",
            ["the main subject", "Alice", "Alice's face", "the violinist", "the snowman", "the character", "这个女人"],
        ),
        (
            None,
            ["the dog", "the woman's bag", "the toy soldier", "the baby panda", "the dog's face", "the Vase", "hat"],
        ),
        (None, ["the clock face", "the café sign", "the face of the dog", "the woman's hat and scarf", ""]),
    ],
)
def test_only_a_phrase_about_a_person_is_compared_by_face(kind, phrases):
    assert {phrase: person_in(phrase) for phrase in phrases} == dict.fromkeys(phrases, kind)


def save_onnx(path, text):
    onnx.save(onnx.parser.parse_model(f'<ir_version: 7, opset_import: ["" : 13]> {text}'), path)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The published files' inputs and outputs. A face is a red square, and its embedding is its mean colour."""
    folder, outputs, nodes = tmp_path_factory.mktemp("faces"), [], []
    # Each cell of a grid gives a score, a box (centre, log size) and five points, in strides from the cell's corner.
    points = [-0.1, 0.2, 1.1, 0.2, 0.5, 0.7, 0.0, 1.2, 1.0, 1.2]
    for head, bias in {"cls": [0.0], "obj": [1.0], "bbox": [0.5, 0.5, 1.0, 1.0], "kps": points}.items():
        for stride in (8, 16, 32):
            name, width = f"{head}_{stride}", len(bias)
            weights = [0.0, 0.0, 1 / 255 if name == "cls_32" else 0.0] * width  # blue, green, red
            outputs.append(f"float[1, N{stride}, {width}] {name}")
            nodes.append(f"""
                w{name} = Constant<value = float[{width}, 3, 1, 1] {{{str(weights)[1:-1]}}}>()
                b{name} = Constant<value = float[{width}] {{{str(bias)[1:-1]}}}>()
                s{name} = Constant<value = int64[3] {{1, -1, {width}}}>()
                p{name} = AveragePool<kernel_shape = [{stride}, {stride}], strides = [{stride}, {stride}]>(input)
                c{name} = Conv<kernel_shape = [1, 1]>(p{name}, w{name}, b{name})
                t{name} = Transpose<perm = [0, 2, 3, 1]>(c{name})
                {name} = Reshape(t{name}, s{name})""")
    save_onnx(folder / opencv.YUNET_FILE, f"g (float[1, 3, H, W] input) => ({', '.join(outputs)}) {{{''.join(nodes)}}}")
    body = "{ mean = GlobalAveragePool(data) fc1 = Flatten(mean) }"
    save_onnx(folder / opencv.SFACE_FILE, f"g (float[1, 3, 112, 112] data) => (float[1, 3] fc1) {body}")
    return folder


def portrait(colour, left, scale=1):
    image = Image.new("RGB", (320, 256))
    image.paste(colour, (left - 32, 64, left + 64, 160))
    image.paste("red", (left, 96, left + 32, 128))
    return image.resize((320 * scale, 256 * scale), Image.Resampling.NEAREST)


def test_opencv_finds_aligns_and_embeds_quietly(folder, capfd):
    matcher = FaceMatcher(FaceSettings(model=str(folder / opencv.SFACE_FILE), detector=str(folder)))
    reference = portrait("lime", 64)
    [same], [other] = (matcher.compare(items(WOMAN), [reference], portrait(colour, 192)) for colour in ("lime", "blue"))
    assert (same.status, other.status, other.sure) == ("same", "different", True)
    assert np.multiply(same.box, (320, 256) * 2) == pytest.approx([164.5, 68.5, 251.5, 155.5], abs=0.1)
    assert capfd.readouterr().err == ""


def test_a_face_too_large_for_the_detector_is_found_in_a_smaller_copy(folder):
    model = opencv.OpenCVFaces(str(folder), str(folder))
    small, large = portrait("lime", 64), portrait("lime", 64, scale=4)
    [face] = model.detect(small)
    assert face in model.detect(large)
    assert model.embed(large, [face]) == pytest.approx(model.embed(small, [face]), abs=6)
    assert model.detect(Image.new("RGB", (2000, 1))) == []


def test_the_default_files_come_from_the_hub_and_only_for_a_person(folder, monkeypatch):
    asked = []
    monkeypatch.setattr(opencv, "hf_hub_download", lambda *name: asked.append(name) or str(folder / name[1]))
    matcher, image = FaceMatcher(), portrait("lime", 64)
    assert matcher.compare(items("the dog in image_1"), [image], image)[0].status == "not_a_person" and not asked
    assert matcher.compare(items(WOMAN), [image], image)[0].status == "same"
    assert [repository for repository, _ in asked] == ["opencv/face_detection_yunet", "opencv/face_recognition_sface"]


def test_a_model_that_cannot_be_had_is_a_one_line_error(folder, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    (tmp_path / "cut.onnx").write_bytes(b"not a model")
    swapped = folder / opencv.YUNET_FILE
    for name in map(str, [tmp_path, tmp_path / "cut.onnx", swapped, "nobody/nothing", "builtins:dict"]):
        with pytest.raises(ConfigError, match=name) as raised:
            FaceMatcher(FaceSettings(model=name, detector=str(folder))).model  # noqa: B018
        assert "\n" not in str(raised.value)


def test_a_real_model_knows_a_real_face_in_another_picture():
    matcher = FaceMatcher(FaceSettings(model="tests.rewards.dlib_faces:DlibFaces"))
    astronaut, cat = Image.fromarray(data.astronaut()), Image.fromarray(data.chelsea())
    image = Image.fromarray(data.coffee())
    image.paste(ImageOps.mirror(astronaut.crop((130, 20, 330, 240))).rotate(8), (380, 150))
    [same], [faceless] = (matcher.compare(items(WOMAN), [astronaut], each) for each in (image, cat))
    assert (same.status, faceless.status) == ("same", "no_face_in_image")
    assert same.box[0] > 380 / 600 and same.reference_box[2] < 330 / 512
