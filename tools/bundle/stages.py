"""The stages, in order of worth. To add one, write a function that gives its steps, and list it in STAGES."""

import json
import re
import sys
from importlib.util import find_spec
from pathlib import Path

from comparison.rows import OURS, ROWS, TU_SETS

from .running import Stage, Step, Unavailable
from .site import ROOT, Site, toolkit_program

# The emulator compiles each shape for seconds, and runs hundreds of times slower than the CPU.
TINY_SHAPE = ["--width=32", "--heads=2", "--layers=2"]
# The sweep is a stage of its own, and the others start the emulator whatever the machine has.
SET_APART = ("sweep::", "emulated::", "first_use::", "ptx_mode::", "tuning::")
# Chance is 0.2, and the CPU reaches about 0.8.
LEAST_DEMO_ACCURACY = 0.6


def require(*modules: str) -> None:
    if missing := [name for name in modules if not find_spec(name)]:
        raise Unavailable(f"this Python has no {', '.join(missing)}")


def no_test_passed(output: str) -> str | None:
    return None if re.search(r"test result: ok\. [1-9]", output) else "no test has passed"


def test_names(site: Site, binary: str, module: str = "") -> list[str]:
    """Those of one module, or else of all that belong to no stage of their own."""
    names = site.tests(binary)
    return [name for name in names if (name.startswith(module) if module else not name.startswith(SET_APART))]


def tests(site: Site, binary: str, module: str = "") -> list[Step]:
    """Each in a process of its own, since a kernel's fault fails every later call of its process."""
    command = [site.program(binary), "--exact", "--include-ignored", "--nocapture"]
    return [
        Step(f"{binary} {name}", [*command, name], no_test_passed)
        for name in test_names(site, binary, module)
    ]


def ppe(site: Site, name: str, *arguments: str | Path) -> Step:
    return Step(name, [site.program("ppe"), *map(str, arguments), "--device=cuda", "--json"], reports=True)


def orbit5k(site: Site) -> Path:
    return site.orbits("ORBIT5K", *((3, 50) if site.emulator else (1000, 1000)))


def doctor(site: Site) -> list[Step]:
    def objection(output: str) -> str | None:
        report = json.loads(output)
        faults = [own for own in report["findings"] if not own["ok"]]
        # `auto` still starts on a card whose instructions are right, though a model's kernels are not.
        if report["auto"].startswith("cuda") and all(own["part"] != "check" for own in faults):
            return None
        return "; ".join(f"{own['detail']}; {own['help']}" for own in faults) or "no GPU is usable"

    command = [site.program("ppe"), "doctor", "--json", *["--quick"] * bool(site.emulator)]
    return [Step("doctor", command, objection, reports=True)]


def wrappers(site: Site) -> list[Step]:
    return tests(site, "cuda", "wrappers::")


def ops(site: Site) -> list[Step]:
    return tests(site, "ops")


def demo(site: Site) -> list[Step]:
    def objection(output: str) -> str | None:
        accuracy = json.loads(output)["test_accuracy"]
        return None if accuracy >= LEAST_DEMO_ACCURACY else f"its accuracy is only {accuracy}"

    # It has no smaller form, so under the emulator the CPU stands in.
    options = [f"--device={'cpu' if site.emulator else 'cuda'}", f"--output={site.work / 'demo.safetensors'}"]
    return [Step("demo", [site.program("ppe"), "demo", *options, "--json"], objection, reports=True)]


def protocol(site: Site) -> list[Step]:
    data = site.work / "data" / "MUTAG.npz"
    if not data.exists():
        data = site.orbits("orbits-of-MUTAG-size", 38, 12)
    cv: list[str | Path] = ["cv", data, "--no-checkpoint", "--recipe=paper"]
    if site.emulator:
        short = [*TINY_SHAPE, "--folds=2", "--seeds=1", "--epochs=1"]
        return [ppe(site, f"{data.stem}, one short fold each way", *cv, *short)]
    return [
        ppe(site, f"{data.stem}, compiling", *cv, "--epochs=1"),
        ppe(site, f"{data.stem}, 50 runs", *cv),
        ppe(site, f"{data.stem}, the default recipe", *cv[:-1]),
    ]


def bench(site: Site) -> list[Step]:
    small = ["--case=train:32x2x2:2", "--seconds=0", str(orbit5k(site))] if site.emulator else []
    return [ppe(site, "bench", "bench", "--profile", *small)]


def tune(site: Site) -> list[Step]:
    small = ["--case=model:32x2x2:2", "--seconds=0", str(orbit5k(site))] if site.emulator else []
    return [ppe(site, "tune", "bench", "--tune", *small)]


def side_by_side(site: Site) -> list[Step]:
    require("numpy", "sklearn", "torch")
    data, measured = orbit5k(site).parent, site.work / "side_by_side.jsonl"
    present = ["ORBIT5K", "EVEN", "HUGE", *(name for name in TU_SETS if (data / f"{name}.npz").exists())]

    def objection(_: str) -> str | None:
        records = {
            (r["data"], r["case"], r["mode"]): r for r in map(json.loads, measured.read_text().splitlines())
        }
        faults = [
            f"{name} {case}: {r['error']}"
            for (name, case, mode), r in records.items()
            if mode == OURS and "error" in r
        ]
        return "; ".join(faults) or None

    def step(name: str, sets: list[str], *options: str) -> list[Step]:
        command = [sys.executable, "tools/side_by_side.py", "run"]
        command += ["--resume", "--cutoff=5", f"--hardware={site.card}"]
        command += ["--ppe", site.program("ppe"), "--data", str(data), "--results", str(measured), *options]
        sets = [own for own in sets if own in present]
        return [Step(name, [*command, "--sets", *sets], objection, True, measured)] if sets else []

    if site.emulator:
        return step("on the CPU", ["ORBIT5K"], "--device=cpu", "--sections=encode", "--modes", OURS, "stock")
    # A table with holes is worth more if its first rows have both sides.
    return [
        *step("steps", ["NCI1", "ORBIT5K"], "--sections", "train", "encode", "--modes", OURS, "packed"),
        *step("kernels", present, "--sections", "attention", "embed", "--modes", OURS, "packed", "flash"),
        *step("protocol", ["MUTAG"], "--sections", "protocol", "--modes", OURS, "captured"),
        *step("every row and mode", list(dict.fromkeys(row.data for row in ROWS["cuda"]))),
    ]


def sanitizer(site: Site) -> list[Step]:
    program = toolkit_program("compute-sanitizer")
    if site.emulator or not program:
        raise Unavailable("it needs a card, and the toolkit's compute-sanitizer")
    # Some tests never start CUDA, and some provoke its errors.
    options = ["--error-exitcode=1", "--require-cuda-init=no", "--report-api-errors=no", "--print-limit=10"]
    # One process for each module, since the sanitizer is slow to start.
    modules: dict[str, list[str]] = {}
    for name in test_names(site, "ops"):
        modules.setdefault(name.split("::")[0], []).append(name)
    return [
        Step(
            f"{tool} {module}",
            [program, f"--tool={tool}", *options, site.program("ops"), "--exact", *own],
            no_test_passed,
        )
        for tool in ("memcheck", "racecheck", "synccheck")
        for module, own in modules.items()
    ]


def orbit(site: Site) -> list[Step]:
    model = site.work / "orbit.safetensors"
    options = ["--recipe=paper", "--epochs=5", "--no-checkpoint", f"--output={model}"]
    return [ppe(site, "five epochs", "train", orbit5k(site), *options, *TINY_SHAPE * bool(site.emulator))]


def torch(site: Site) -> list[Step]:
    require("pytest", "sklearn", "torch")
    if not (site.work / "python" / "ppe").exists():
        raise Unavailable("the bundle was made without the Python package")
    files = [ROOT / "python" / "tests" / f"test_torch_{name}.py" for name in ("calls", "encoder")]
    pytest = [sys.executable, "-m", "pytest", "--quiet", "-p", "no:cacheprovider"]
    steps = [Step(file.name, [*pytest, str(file)], reports=True) for file in files]
    timing = [sys.executable, "tools/time_torch.py", "--device=cuda", "--turns=3"]
    # PyTorch cannot use the emulator, so nothing is timed there.
    return steps if site.emulator else [*steps, Step("times", timing, reports=True)]


def runtime(site: Site) -> list[Step]:
    return tests(site, "cuda", "device::") + tests(site, "product")


def sweep(site: Site) -> list[Step]:
    if site.emulator:
        raise Unavailable("it needs a card")
    return tests(site, "ops", "sweep::")


# The seconds add up to the default deadline. They are estimates, for 16 cores and an empty kernel cache.
STAGES = [
    Stage("doctor", 30, doctor),
    Stage("wrappers", 15, wrappers, parallel=True),
    Stage("ops", 90, ops, parallel=True),
    Stage("demo", 15, demo),
    Stage("protocol", 35, protocol),
    Stage("bench", 40, bench),
    Stage("tune", 70, tune),
    Stage("side-by-side", 110, side_by_side),
    Stage("sanitizer", 40, sanitizer, parallel=True),
    Stage("orbit", 35, orbit),
    Stage("torch", 40, torch),
    Stage("runtime", 40, runtime, parallel=True),
    Stage("sweep", 0, sweep, parallel=True),
]
