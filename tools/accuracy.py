"""Measures accuracy, and makes the tables of docs/accuracy.md.

python tools/accuracy.py DATA_FOLDER --results FILE.jsonl [--page docs/accuracy.md]
python tools/accuracy.py DATA_FOLDER --results FILE.jsonl --candidates A.toml B.toml ...

The folder holds, at any depth, the TUDataset archives, ogbg_molhiv.zip and shapes20.npz. Each result
is appended to the file as it comes, and one that is already there is not measured again.

With --candidates, each configuration is scored on inner folds of training rows. The test rows are
taken out of the data before ppe sees it.

It needs NumPy. ATOL needs GUDHI and scikit-learn, and the shapes need GUDHI.
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

from scoring import sets, tables
from scoring.methods import METHODS, Method, Result, Scorer


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, metavar="DATA_FOLDER")
    parser.add_argument("--results", type=Path, required=True, metavar="FILE.jsonl")
    parser.add_argument("--page", type=Path, help="a Markdown page whose tables are replaced")
    parser.add_argument("--ppe", type=Path, default=Path("target/release/ppe"))
    parser.add_argument("--device", default="auto")
    parser.add_argument("--sets", nargs="*", choices=sets.SETS, default=sets.SETS, metavar="NAME")
    what = parser.add_mutually_exclusive_group()
    what.add_argument("--methods", nargs="+", choices=METHODS, default=tables.COLUMNS)
    what.add_argument("--candidates", nargs="+", type=Path, metavar="FILE.toml")
    folds = range(1, sets.FOLDS + 1)
    parser.add_argument("--folds", type=int, choices=folds, default=sets.FOLDS, help="run only the first N")
    parser.add_argument("--seeds", type=int, default=1, help="models on each fold")
    parser.add_argument("--deadline", type=float, metavar="SECONDS", help="stop after this long")
    return parser.parse_args()


def read(path: Path) -> list[Result]:
    return [json.loads(line) for line in path.read_text().splitlines()]


def measure(args: argparse.Namespace, scorer: Scorer) -> bool:
    """Whether every result is there."""
    if args.candidates:
        kind, with_folds = "candidate", sets.for_choosing
        methods = {path.stem: Method(path.stem, "cv", path.read_text()) for path in args.candidates}
    else:
        kind, with_folds = "method", sets.for_testing
        methods = {key: METHODS[key] for key in args.methods}
    known, complete = [result["asked"] for result in read(args.results)], True
    for name in args.sets:
        for key, method in methods.items():
            asked = [name, kind, key, method.settings, args.folds, args.seeds, args.device]
            if asked in known:
                continue
            try:
                scorer.seconds_left()
                data = scorer.source.diagrams(name, method.diagrams)
                data = with_folds(sets.shuffled(data) if method.shuffle else data, args.folds)
                result = {kind: key, **scorer.score(name, data, method), "asked": asked}
            except sets.Failure as failure:
                print(f"{name}, {key}: no result: {failure}", file=sys.stderr)
                complete = False
                continue
            with args.results.open("a") as out:
                print(json.dumps(result), file=out)
            print(
                f"{name}, {key}: {tables.percent(result['score'])} in {result['seconds']:.0f} s",
                file=sys.stderr,
            )
    return complete


def main() -> int:
    args = arguments()
    deadline = None if args.deadline is None else time.monotonic() + args.deadline
    args.results.touch()
    if args.page:
        tables.with_tables(args.page.read_text(), "")
    with tempfile.TemporaryDirectory() as scratch:
        source = sets.Source(args.ppe.resolve(), args.data, Path(scratch))
        complete = measure(args, Scorer(source, args.device, args.seeds, deadline))
    results = read(args.results)
    text = tables.validation_scores(results) if args.candidates else tables.test_scores(results)
    print(text)
    if args.page and not args.candidates:
        args.page.write_text(tables.with_tables(args.page.read_text(), text))
    return 0 if complete else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")
