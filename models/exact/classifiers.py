"""Compares the policy's thresholds with the scores that its image classifiers gave in the caption pool."""

from collections.abc import Iterator

from models.exact.hit import Hit
from models.policy import Policy
from streams.events import Evidence, Post


def classifier_hits(policy: Policy, post: Post) -> Iterator[Hit]:
    for label, classifier in policy.classifiers.items():
        for index, media in enumerate(post.media):
            for frame in media.frames:
                if (score := frame.classified.get(classifier.name, 0)) >= classifier.threshold:
                    found = f"{classifier.name} scores {score:.2f}; the threshold is {classifier.threshold}."
                    shown = Evidence(kind="frame", text=found, media=index, at_s=frame.at_s)
                    yield Hit(label, "is matched by an image classifier", shown, True, score)
