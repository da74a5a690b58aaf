"""The rows of the paper's tables, and the ways in which the default recipe is scored."""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

Settings = dict[str, object]


@dataclass(frozen=True)
class Method:
    title: str  # also its row in figures.csv
    name: str  # as ppe.compare knows it
    settings: Settings = field(default_factory=dict)
    is_searched: bool = False
    in_python: bool = False
    recipe: Settings = field(default_factory=lambda: {"recipe": "paper"})
    graphs: str = "paper"  # which diagrams of graphs it reads
    shuffles: bool = False  # the labels
    config: str | None = None  # a candidate's TOML. It is scored without the test rows


def control(title: str, encoder: str, body: str) -> Method:
    return Method(title, f"{encoder}+{body}", {"encoder": encoder, "body": body})


def baseline(title: str, name: str, is_searched: bool = True) -> Method:
    return Method(title, name, is_searched=is_searched, in_python=True)


PPE = Method("PPE", "ppe", is_searched=True)
XPERT = Method("xPerT", "xpert", {"method": "xpert"}, is_searched=True)
PERSFORMER = Method("Persformer", "persformer", {"method": "persformer"}, is_searched=True)
TRANSFORMERS = (PPE, XPERT, PERSFORMER, baseline("MST", "mst"))

# PPE without its search: one run serves both rows if there are no trials.
FOURIER_TRANSFORMER = Method("Fourier, Transformer", "ppe")
FOURIER_POOLED = control("Fourier, mean+sum", "fourier", "mean-sum")
FOURIER_DEEPSETS = control("Fourier, DeepSets", "fourier", "deepsets")
MLP_TRANSFORMER = control("Point MLP, Transformer", "mlp", "transformer")
MLP_POOLED = control("Point MLP, mean+sum", "mlp", "mean-sum")
RAW_DEEPSETS = control("Raw, DeepSets", "raw", "deepsets")
CONTROLS = (
    FOURIER_TRANSFORMER,
    FOURIER_POOLED,
    control("Fourier, mean", "fourier", "mean"),
    control("Fourier, sum", "fourier", "sum"),
    FOURIER_DEEPSETS,
    control("Fourier, query", "fourier", "query"),
    MLP_TRANSFORMER,
    MLP_POOLED,
    RAW_DEEPSETS,
)
IMAGE_CONTROLS = (
    baseline("Image, Transformer", "image-transformer", is_searched=False),
    baseline("Image, pooled MLP", "image-pooled", is_searched=False),
)

SUMMARIES = {
    f"{summary.lower()}-{model}": baseline(f"{summary}, {title}", f"{summary.lower()}-{model}")
    for model, title in (("mlp", "MLP"), ("forest", "forest"))
    for summary in ("Image", "ATOL", "Landscape", "Silhouette", "Betti")
}
KERNELS = (
    baseline("Scale-space, SVM", "scale-space-svm"),
    baseline("Weighted Gaussian, SVM", "weighted-gaussian-svm"),
    baseline("Sliced Wasserstein, SVM", "sliced-wasserstein-svm"),
)
PERSLAY = baseline("PersLay Image", "perslay-image")
LAYERS = (
    baseline("RationalHat, MLP", "rational-hat"),
    baseline("RationalHat, graph MLP", "rational-hat-graph"),
    PERSLAY,
    baseline("PersLay Line/PEQ", "perslay-line"),
    baseline("PersLay Landscape", "perslay-landscape"),
    baseline("PersLay Exponential", "perslay-exponential"),
)
FREQUENCIES = (
    Method("Fixed frequencies", "ppe"),
    *(Method(f"Learned, {c}× rate", f"frequency_rate={c}", {"frequency_rate": c}) for c in (1, 10, 100)),
)

FAMILIES = (*TRANSFORMERS, *SUMMARIES.values(), *KERNELS, *LAYERS)
AT_SCALE = (*TRANSFORMERS, PERSLAY, SUMMARIES["image-mlp"], SUMMARIES["atol-forest"])
ALL = (*TRANSFORMERS, *CONTROLS, *IMAGE_CONTROLS, *FAMILIES[len(TRANSFORMERS) :], *FREQUENCIES)

of_default = partial(Method, recipe={}, graphs="default")
ATOL = of_default("ATOL", "atol")
COLUMNS = (
    of_default("Default", "default"),
    of_default("One member", "single", {"members": 1}),
    ATOL,
    of_default("No node labels", "structure", graphs="structure"),
    Method("Paper recipe", "paper"),
)
CHECKS = (
    Method("`search --recipe paper`", "paper-search", is_searched=True),
    of_default("`cv`, labels shuffled", "shuffled-cv", shuffles=True),
    of_default("`search`, labels shuffled", "shuffled-search", is_searched=True, shuffles=True),
)


def candidate(file: Path) -> Method:
    return of_default(file.stem, f"candidate {file.stem}", config=file.read_text())
