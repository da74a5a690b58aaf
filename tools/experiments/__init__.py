"""The parts of tools/experiment.py."""
