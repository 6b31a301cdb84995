"""What computes: plain synchronous code, batch in and batch out."""

import os

# By default, these libraries report on the machine to their makers. Each reads its switch when imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
# Transformers would otherwise ask a public service to convert an operator's model from the older format.
os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")
