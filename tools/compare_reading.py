"""Times `ppe inspect` against pandas.read_csv on a long CSV of random diagrams of 30 points.

    cargo build --release
    python tools/compare_reading.py [--diagrams 1000000] [--ppe target/release/ppe]    # needs pandas

A million diagrams take 1.6 GB of temporary disk. Each figure is the best of --repeats fresh processes.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

POINTS = 30
# What Diagrams holds for a point (two f64 and a u16) and for a diagram (an offset and a label).
POINT_BYTES, DIAGRAM_BYTES = 18, 12
PANDAS = """
import sys, time, pandas
start, cpu = time.perf_counter(), time.process_time()
pandas.read_csv(sys.argv[1])
print(time.perf_counter() - start, time.process_time() - cpu)
"""


def write_table(path: Path, diagrams: int, order: str) -> None:
    """Full-precision values, as pandas writes them. Unless by diagram, rows go through the ids in rounds."""
    rng = random.Random(0)
    pool = [f"{rng.randrange(2)},{(birth := rng.random())},{birth + rng.random()}\n" for _ in range(100_003)]
    with path.open("w") as out:
        out.write("id,label,dim,birth,death\n")
        ids = list(range(diagrams))
        for row in range(diagrams * POINTS):
            if order == "shuffled" and row % diagrams == 0:
                rng.shuffle(ids)
            diagram = row // POINTS if order == "by diagram" else ids[row % diagrams]
            out.write(f"s{diagram},c{diagram % 5},{pool[row % len(pool)]}")


def measure(command: list[str]) -> tuple[float, float, float, str]:
    """Seconds, CPU seconds, peak megabytes and standard output."""
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout is not None
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command[0]} failed")
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6, output


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--diagrams", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--ppe", default="target/release/ppe")
    args = parser.parse_args()

    print("|Diagrams|Rows|File, MB|ppe, s (CPU)|pandas, s (CPU)|ppe, MB|Times the arrays|pandas, MB|")
    print("|-" * 8 + "|")
    orders = ["by diagram", "interleaved", "shuffled"]
    for diagrams, order in [(args.diagrams // 10, orders[0]), *((args.diagrams, own) for own in orders)]:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "long.csv"
            write_table(path, diagrams, order)
            seconds, cpu, peak, report = min(
                measure([args.ppe, "inspect", str(path), "--json"]) for _ in range(args.repeats)
            )
            if json.loads(report)["sizes"] != [POINTS] * 3 or json.loads(report)["diagrams"] != diagrams:
                sys.exit("ppe read other diagrams than were written")
            # Starting Python and importing pandas are not counted.
            runs = [measure([sys.executable, "-c", PANDAS, str(path)]) for _ in range(args.repeats)]
            their_seconds, their_cpu = min(tuple(map(float, run[3].split())) for run in runs)
            arrays = diagrams * (POINTS * POINT_BYTES + DIAGRAM_BYTES) / 1e6
            print(
                f"|{diagrams:,}|{order}|{path.stat().st_size / 1e6:,.0f}"
                f"|{seconds:.2f} ({cpu:.2f})|{their_seconds:.2f} ({their_cpu:.2f})"
                f"|{peak:,.0f}|{peak / arrays:.2f}|{runs[0][2]:,.0f}|",
                flush=True,
            )


if __name__ == "__main__":
    main()
