"""The training loop and its utilities, for one process or several."""
