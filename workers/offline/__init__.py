"""Jobs that run beside the pipeline: evaluation, replay, sweeps and training."""
