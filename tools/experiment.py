"""Scores the default recipe, and runs the paper's experiments. See docs/accuracy.md.

python tools/experiment.py EXPERIMENT [DATA_FOLDER] --results FILE.jsonl
python tools/experiment.py pages --results FILE.jsonl --pages PAGE.md ...

table1      the four Transformers on TU8 and ORBIT5K; the two large sets; images against Fourier features
table2      every family of methods on TU8
table3      encoders and bodies on TU8
table4      fixed and learned frequencies on TU8 and ORBIT5K
noise       both encoders on ORBIT5K, with a growing share of random points
cap         the cap on a channel's points, on MCB-C or else on its stand-in, shapes20
donuts      the four Transformers on plain and sprinkled tori, a stand-in for the paper's donuts
default     the default recipe without tuning, beside one member, ATOL and the paper's recipe
checks      the paper's search; cross-validation and search with shuffled labels
candidates  the settings of --candidates, on inner folds. The test rows are taken out before ppe sees the data
pages       measures nothing, and replaces the marked tables of these pages

The folder holds, at any depth, the TUDataset archives, ogbg_molhiv.zip and shapes20.npz. Each result
is appended to the file as it comes, and one that is already there is not measured again.

It needs NumPy and SciPy. Clouds in 3D need GUDHI, and the methods that are not in Rust need ppe[baselines].
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

from experiments import pages, running
from experiments.data import Maker, Size
from experiments.plans import Plan, plans, recipe_plans
from experiments.programs import Failure
from experiments.results import read
from experiments.tables import percent


def count(text: str) -> int:
    if not text.isdecimal():
        raise ValueError(text)
    return int(text)


def positive(text: str) -> int:
    if not count(text):
        raise ValueError(text)
    return int(text)


def setting(text: str) -> tuple[str, object]:
    key, value = text.split("=", 1)
    try:
        return key, json.loads(value)
    except json.JSONDecodeError:  # a word needs no quotes
        return key, value


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "experiment", choices=[*plans(has_mcb_c=False), *recipe_plans(), "pages"], metavar="EXPERIMENT"
    )
    parser.add_argument("data", type=Path, nargs="?", default=Path(), metavar="DATA_FOLDER")
    parser.add_argument("--results", type=Path, required=True, metavar="FILE.jsonl")
    parser.add_argument("--pages", type=Path, nargs="+", default=[], metavar="PAGE.md")
    parser.add_argument("--candidates", type=Path, nargs="+", default=[], metavar="FILE.toml")
    parser.add_argument("--mcb-c", type=Path, metavar="CLOUDS.npz", help="its points, labels and splits")
    parser.add_argument("--ppe", type=Path, default=Path("target/release/ppe"))
    parser.add_argument("--device", default="auto")
    less = parser.add_argument_group("a smaller budget").add_argument
    less("--sets", nargs="+", metavar="NAME")
    less("--methods", nargs="+", metavar="NAME")
    less("--folds", type=positive, metavar="N", help="run only the first N")
    less("--seeds", type=positive, metavar="N", help="models on each fold")
    less("--trials", type=count, metavar="N", help="of each search; with 0, the method's defaults")
    less("--change", type=setting, nargs="+", default=[], metavar="KEY=VALUE", help="such as layers=1")
    less("--per-class", type=positive, metavar="N", help="orbits or tori in each class")
    less("--points", type=positive, metavar="N", help="points in each of those")
    less("--deadline", type=float, metavar="SECONDS", help="stop after this long")
    return parser.parse_args()


def narrowed(plan: Plan, sources: list[str] | None, names: list[str] | None) -> Plan:
    for option, given, known in (
        ("--sets", sources, [data.source for data, _ in plan]),
        ("--methods", names, [method.name for _, method in plan]),
    ):
        if unknown := [name for name in given or [] if name not in known]:
            raise ValueError(f"{option}: {unknown[0]!r} is not one of {', '.join(dict.fromkeys(known))}")
    plan = [(data, method) for data, method in plan if not sources or data.source in sources]
    plan = [(data, method) for data, method in plan if not names or method.name in names]
    if not plan:
        raise ValueError("the experiment runs none of these methods on these sets")
    return plan


def measure(args: argparse.Namespace, plan: Plan, scratch: Path) -> bool:
    """Whether every result is there."""
    size = Size(args.per_class, args.points)
    deadline = None if args.deadline is None else time.monotonic() + args.deadline
    runner = running.Runner(
        Maker(args.ppe.resolve(), args.data, scratch, size, args.mcb_c), args.device, deadline
    )
    budget = running.Budget(args.folds, args.seeds, args.trials, dict(args.change), size)
    complete = True
    args.results.touch()
    for data, method in plan:
        request = budget.request(data, method)
        if any(running.answers(result, request) for result in read(args.results)):
            continue
        try:
            result = runner.measure(data, method, request)
        except Failure as failure:
            print(f"{data.name}, {method.name}: no result: {failure}", file=sys.stderr)
            complete = False
            continue
        with args.results.open("a") as out:
            print(json.dumps(result), file=out)
        outcome = f"{percent(result['score'])} in {result['seconds']:.0f} s"
        print(f"{data.name}, {method.name}: {outcome}", file=sys.stderr)
    return complete


def main() -> int:
    args, complete = arguments(), True
    for page in args.pages:
        pages.filled(page, [])
    if (args.experiment == "candidates") != bool(args.candidates):
        raise ValueError("--candidates FILE.toml... and the experiment `candidates` go together")
    if args.experiment != "pages":
        plan = (plans(has_mcb_c=args.mcb_c is not None) | recipe_plans(args.candidates))[args.experiment]
        chosen = narrowed(plan, args.sets, args.methods)
        with tempfile.TemporaryDirectory() as scratch:
            complete = measure(args, chosen, Path(scratch))
        print(pages.of_experiment(args.experiment, plan, read(args.results)))
    elif not args.pages:
        raise ValueError("name the pages with --pages")
    for page in args.pages:
        page.write_text(pages.filled(page, read(args.results)), encoding="utf-8")
    return 0 if complete else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")
