"""Fine-tunes generative models: the Lite judge and the captioner."""
