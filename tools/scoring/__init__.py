"""The parts of tools/accuracy.py."""
