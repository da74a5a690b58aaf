"""Times one case of `ppe bench` in PyTorch or OpenVINO, and prints one line of JSON. From tools/:

ppe bench DATA.npz --case train:base:64:1 --rows > ROWS.json
python -m peer.time_case DATA.npz train:base:64:1 ROWS.json --mode packed
"""

import argparse
import json
import sys
from pathlib import Path

import numpy as np
import torch

from .cases import BACKENDS, RIVALS, WORK, Case, train_rival
from .data import Diagrams
from .models import Shape
from .running import graphed, sample_seconds

# A replay costs Python several microseconds and two launches for the random state, which is more
# than a short op takes. Inside a step it would not pay that, so a graph holds many calls.
OP_CALLS = 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("case", help="WORK:SHAPE:BATCH:RUNS")
    parser.add_argument("rows", type=Path)
    parser.add_argument("--mode", required=True, help="see cases.py")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--seconds", type=float, default=0.5)
    parser.add_argument("--wait", action="store_true", help='print "ready", then read a line, then time')
    args = parser.parse_args()
    work, shape, batch, runs = args.case.split(":")
    mode = args.mode.removesuffix("-cls")
    if mode == "serial":
        torch.set_num_threads(1)
    if mode in BACKENDS:
        # These modes trace to one graph, so this cache could hand one of them another's attention.
        torch._functorch.config.enable_autograd_cache = False
    torch.manual_seed(0)

    rows = np.array(json.loads(args.rows.read_text())).reshape(int(runs), int(batch))
    data = Diagrams(args.data, args.device)
    sizes = Shape() if shape in RIVALS else Shape.named(shape)
    case = Case(data, rows, sizes, mode, mode != args.mode, args.device)
    step, calls = train_rival(case, shape) if shape in RIVALS else WORK[work](case), 1
    with case.backend():
        if args.device == "cuda":
            calls = OP_CALLS if work in ("embed", "attention") else 1
            step = graphed(step, calls)
        step().sum().item()  # waits for the device
    if args.wait:
        print("ready", flush=True)
        if not sys.stdin.readline():
            return

    samples = np.array(sample_seconds(step, args.device, args.seconds)) / calls
    if not step().isfinite().all():
        sys.exit("the results are not finite")
    seconds = np.median(samples)
    times = {"seconds": seconds, "spread": np.ptp(samples) / seconds}
    versions = {name: sys.modules[name].__version__ for name in ("torch", "openvino") if name in sys.modules}
    print(json.dumps({**times, "tokens": int(data.sizes[rows].sum()), **versions}))


if __name__ == "__main__":
    main()
