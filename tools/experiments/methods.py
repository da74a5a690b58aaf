"""The rows of the paper's tables."""

from dataclasses import dataclass, field

Settings = dict[str, object]


@dataclass(frozen=True)
class Method:
    title: str  # also its row in figures.csv
    name: str  # as ppe.compare knows it
    settings: Settings = field(default_factory=dict)
    is_searched: bool = False
    in_python: bool = False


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
