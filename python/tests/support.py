import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[2]
TINY = {"width": 32, "heads": 2, "layers": 1, "frequencies": 16, "members": 1, "epochs": 20, "device": "cpu"}


def toy(count=40, seed=0):
    """Diagrams of uneven size, whose class is whether their points live long."""
    random = np.random.default_rng(seed)
    labels = np.array(["short", "long"] * (count // 2))

    def diagram(label):
        births = random.uniform(0, 1, random.integers(3, 9))
        lives = random.uniform(0.05, 0.15, len(births)) + (label == "long")
        return np.column_stack([births, births + lives])

    return [diagram(label) for label in labels], labels


def lifetimes(diagrams):
    return np.array([np.mean(own[:, 1] - own[:, 0]) for own in diagrams])


def python(script, *arguments, python=sys.executable, **environment):
    """Runs a script in a new interpreter, and gives what it prints. A hang is a failure."""
    command = [python, "-c", textwrap.dedent(script), *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


def command(*arguments, check=True):
    """Runs the `ppe` that the wheel installed."""
    program = Path(sys.executable).with_name("ppe")
    done = subprocess.run([program, *map(str, arguments)], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0 or not check, done.stderr
    return done
