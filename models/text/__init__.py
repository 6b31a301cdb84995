"""Text normalisation and the pretrained text encoders."""
