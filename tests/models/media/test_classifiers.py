"""A policy's image classifier, from the policy file to the label."""

import pytest
import torch
import transformers as hf
from PIL import Image

from models.exact.matcher import ExactMatcher
from models.media.classifiers import load_classifiers
from models.policy import parse_policy
from streams.errors import Misconfigured
from streams.events import Frame, Media
from tests.support import make_post

COLOURS = ["red", "lime", "blue"]
POLICY = """
extends = "default"
[labels.warm]
definition = "A warm colour."
classifier = {{ model = "colours", classes = {classes}, threshold = 0.9 }}
"""


def save_classifier(folder, model_class=hf.ResNetForImageClassification, **options):
    """Its logits grow with the picture's mean red, green and blue."""
    shape = {"embedding_size": 3, "hidden_sizes": [3], "depths": [1], "layer_type": "basic"}
    model = model_class(hf.ResNetConfig(id2label=dict(enumerate(COLOURS)), **shape, **options))
    for name, weight in model.named_parameters():
        if name.endswith("convolution.weight"):
            torch.nn.init.dirac_(weight)
        elif name.startswith("classifier"):
            weight.data = 5 * torch.eye(3) if weight.ndim == 2 else torch.full((3,), -5.0)
    model.save_pretrained(folder / "colours")
    hf.ConvNextImageProcessor(size={"shortest_edge": 32}).save_pretrained(folder / "colours")


def scores(policy, colours):
    [classifier] = load_classifiers(policy)
    return classifier.score(Image.new("RGB", (64, 48), colour) for colour in colours)


def test_a_frame_over_the_threshold_earns_the_label_and_names_the_classifier(tmp_path):
    save_classifier(tmp_path)
    policy = parse_policy(POLICY.format(classes=["Red"]), tmp_path)
    found = scores(policy, ["blue", "yellow", "red"])
    frames = [Frame(key="key", at_s=at, classified=each) for at, each in enumerate(found)]

    def match(frames):
        return ExactMatcher(policy).match(make_post("", media=(Media(kind="video", frames=tuple(frames)),)))

    assert match(frames[:2]) is None
    ruling = match(frames).ruling
    assert (ruling.verdict, [label.val for label in ruling.labels]) == ("violation", ["warm"])
    assert ruling.justification.summary == "A picture at 0:02 is matched by an image classifier (warm)."
    assert ruling.justification.evidence[0].text.startswith("colours (Red) scores ")
    assert "warm" not in policy.for_models.labels


@pytest.mark.parametrize(("problem", "expected"), [(None, 2 / 3), ("multi_label_classification", 0.0067)])
def test_only_classes_that_exclude_each_other_add_up(tmp_path, problem, expected):
    save_classifier(tmp_path, problem_type=problem)
    [found] = scores(parse_policy(POLICY.format(classes=["red", "lime"]), tmp_path), ["black"])
    assert found == {"colours (red, lime)": pytest.approx(expected, abs=0.001)}


def test_a_class_that_the_model_lacks_is_named(tmp_path):
    save_classifier(tmp_path)
    with pytest.raises(Misconfigured, match=r"no class 'pink'.*red; lime; blue"):
        load_classifiers(parse_policy(POLICY.format(classes=["pink"]), tmp_path))


def test_a_model_without_a_trained_head_is_refused(tmp_path):
    save_classifier(tmp_path, hf.ResNetModel)
    with pytest.raises(Misconfigured, match="no trained image classifier"):
        load_classifiers(parse_policy(POLICY.format(classes=["red"]), tmp_path))
