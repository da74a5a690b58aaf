"""Checks and times this machine's GPU, and gathers everything in one results file.

Run it from a folder that tools/make_bundle.py has made. Started again, it goes on where it stopped.
"""

import argparse
import signal
import sys
import time
from pathlib import Path

from bundle.results import FAILED, UNFINISHED, Results
from bundle.running import Runner
from bundle.site import IDENTITY, ROOT, Site, SiteError, default_jobs, identity
from bundle.stages import STAGES


def parser() -> argparse.ArgumentParser:
    names, seconds = [stage.name for stage in STAGES], sum(stage.seconds for stage in STAGES)
    top = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = top.add_argument
    add("--results", type=Path, default="ppe-results.json", help="the file to write [default: %(default)s]")
    add(
        "--deadline",
        type=float,
        default=seconds,
        help="stop after this many seconds, or inf [default: %(default)s]",
    )
    add("--stages", nargs="+", choices=names, default=names, metavar="NAME", help=", ".join(names))
    add("--jobs", type=int, help="tests that run at once [default: the cores, up to 16]")
    add("--work", type=Path, default=ROOT / "work", help="where to unpack [default: work, in the bundle]")
    add("--emulator", type=Path, metavar="FOLDER", help="rehearse without a card, on an emulator built there")
    return top


def main() -> None:
    start, args = time.monotonic(), parser().parse_args()
    if not (ROOT / IDENTITY).exists():
        sys.exit(
            f"error: {ROOT} is not a bundle\nhelp: run the copy in a folder that make_bundle.py has made"
        )
    if not args.deadline > 0 or (args.jobs is not None and args.jobs < 1):
        sys.exit("error: --deadline and --jobs must be above 0")
    # An exit unwinds, which ends the steps that are running and records them.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda own, _: sys.exit(128 + own))
    path, stages = args.results.resolve(), [stage for stage in STAGES if stage.name in args.stages]
    try:
        site = Site.open(args.work.resolve(), args.emulator and args.emulator.resolve())
        results = Results(path, identity(), site.describe())
    except (OSError, SiteError, ValueError) as cause:
        sys.exit(f"error: {cause}")
    try:
        Runner(site, results, args.jobs or default_jobs()).run(stages, start + args.deadline)
    finally:
        print("== summary", *(results.summary(stage.name) for stage in stages), f"results: {path}", sep="\n")
    outcomes = {results.stage(stage.name)["outcome"] for stage in stages}
    sys.exit(1 if FAILED in outcomes else 3 if UNFINISHED in outcomes else 0)


if __name__ == "__main__":
    main()
