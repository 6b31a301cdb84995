"""What `train lite`, `train captioner` and `train captions` do."""
