"""The training loop, batch sampling, checkpoints and model files."""
