"""The command line. Modules import NumPy only when a command runs, so `--help` is quick."""
