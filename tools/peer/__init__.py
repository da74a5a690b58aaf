"""PPE in PyTorch, as fast as an expert gets it: what tools/side_by_side.py compares ours with."""
