"""What has no domain of its own: arrays, progress, extras and URLs."""
