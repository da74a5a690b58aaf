"""The parts of tools/side_by_side.py. None of them needs PyTorch."""
