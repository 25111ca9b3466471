"""From Python functions to machine code. It knows nothing of mixtures."""
