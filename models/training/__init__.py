"""All training: the shipped heads, adapters, few-shot trend heads and fine-tuning."""
