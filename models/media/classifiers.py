"""The image classifiers that a policy names. Each scores every kept frame."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from PIL import Image
from transformers import AutoImageProcessor, AutoModelForImageClassification

from models.device import in_batches, place_media_model
from models.hub import loading_weights
from models.parallel import parallel_map
from models.policy import Classifier, Policy
from streams.errors import Misconfigured

BATCH = 16


class ImageClassifier:
    """One model, which scores all the policy's `uses` of it in one pass."""

    def __init__(self, name: str, uses: Sequence[Classifier]) -> None:
        with loading_weights(name):
            self._processor = AutoImageProcessor.from_pretrained(name)
            model, report = AutoModelForImageClassification.from_pretrained(
                name, dtype=torch.float32, output_loading_info=True
            )
        if report["missing_keys"]:  # Transformers would fill them with random numbers.
            raise Misconfigured(f"model {name} is no trained image classifier")
        self._model: Any = place_media_model(name, model)
        classes = {text.casefold(): index for index, text in model.config.id2label.items()}
        if unknown := [each for use in uses for each in use.classes if each.casefold() not in classes]:
            some = "; ".join([*model.config.id2label.values()][:10])
            raise Misconfigured(f"model {name} has no class {unknown[0]!r}. Its classes begin with: {some}")
        self._columns = {use.name: sorted({classes[each.casefold()] for each in use.classes}) for use in uses}
        self._exclusive = len(classes) > 1 and model.config.problem_type != "multi_label_classification"

    def score(self, pictures: Iterable[Image.Image]) -> list[dict[str, float]]:
        """Return, for each picture, the probability that each use's classes have."""
        return list(in_batches(self._score, parallel_map(self._prepare, pictures), BATCH))

    def _prepare(self, picture: Image.Image) -> torch.Tensor:
        pixels: torch.Tensor = self._processor(picture, return_tensors="pt").pixel_values
        return pixels

    def _score(self, pictures: Sequence[torch.Tensor]) -> list[dict[str, float]]:
        logits = self._model(pixel_values=torch.cat([*pictures]).to(self._model.device)).logits.cpu()
        # The probabilities of classes that exclude each other add up. Of others, the highest counts.
        rows, join = (logits.softmax(-1), torch.sum) if self._exclusive else (logits.sigmoid(), torch.max)
        return [
            {name: round(float(join(row[own])), 4) for name, own in self._columns.items()} for row in rows
        ]


def load_classifiers(policy: Policy) -> list[ImageClassifier]:
    uses = policy.classifiers.values()
    names = sorted({use.model for use in uses})
    return [ImageClassifier(name, [use for use in uses if use.model == name]) for name in names]
