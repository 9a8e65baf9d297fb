"""Hand-off to the training frameworks. Each is imported only when it is asked for."""
