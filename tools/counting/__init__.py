"""The parts of tools/count.py."""
