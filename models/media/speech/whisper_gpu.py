"""Whisper on a GPU, in torch."""

from typing import Any

import torch
from transformers import WhisperForConditionalGeneration
from transformers.modeling_outputs import BaseModelOutput

from models.device import place_media_model
from models.hub import loading_weights
from models.media.speech.whisper import NO_SPEECH_RATIO, Window


class GpuWhisper:
    def __init__(self, name: str) -> None:
        with loading_weights(name):
            model = WhisperForConditionalGeneration.from_pretrained(name, dtype=torch.float16)
        self.model: Any = place_media_model(name, model)  # Its generation config is untyped.

    def generate(self, windows: list[Window], penalty: float) -> list[list[int]]:
        model, config = self.model, self.model.generation_config
        features = torch.stack([torch.from_numpy(window.features) for window in windows])
        encoded = model.get_encoder()(features.to(model.device, model.dtype)).last_hidden_state

        start = torch.full((len(windows), 1), config.decoder_start_token_id, device=model.device)
        first = model(encoder_outputs=(encoded,), decoder_input_ids=start).logits[:, 0].float().softmax(-1)
        confidence, language = first[:, list(config.lang_to_id.values())].max(-1)
        silent = first[:, config.no_timestamps_token_id - 1] > NO_SPEECH_RATIO * confidence
        spoken = [index for index in range(len(windows)) if not silent[index]]
        if not spoken:
            return [[] for _ in windows]
        tokens = model.generate(
            encoder_outputs=BaseModelOutput(encoded[spoken]),
            language=[list(config.lang_to_id)[best] for best in language[spoken]],
            task="transcribe",
            return_timestamps=True,
            force_unique_generate_call=True,
            repetition_penalty=penalty,
            max_new_tokens=max(windows[index].max_tokens for index in spoken),
        )
        rows = dict(zip(spoken, tokens.tolist(), strict=True))
        return [rows.get(index, []) for index in range(len(windows))]
