"""What is compared on each device, and the targets. tools/peer/cases.py explains the modes."""

from dataclasses import dataclass

OURS = "ours"
BF16 = "ours-bf16"  # with --precision bf16
COLD = "ours-cold"  # with an empty kernel cache
PROTOCOL, DIAGRAMS = "protocol", "diagrams"  # sections that time whole processes
TU_SETS = ("MUTAG", "COX2", "DHFR", "IMDB-BINARY", "IMDB-MULTI", "PROTEINS", "NCI1", "NCI109")
SET_BODIES = ("deepsets", "query", "mean", "sum", "mean-sum")


@dataclass(frozen=True)
class Row:
    section: str
    label: str
    data: str
    case: str  # of `ppe bench`, or the section's name if that times whole processes
    target: float | None
    rivals: tuple[str, ...]  # the ratio is against the fastest of these modes
    beside: tuple[str, ...] = ()  # the fastest of these is shown too
    ours: tuple[str, ...] = (OURS,)  # the ratio is of the first


def control_rows(transformer: tuple[str, ...], pooled: tuple[str, ...]) -> list[Row]:
    """The other encoders and bodies, given the peer's modes with and without self-attention."""
    steps = [(options, "NCI1", 64) for options in ("mlp", "raw", "learned", *SET_BODIES)]
    steps += [(options, "NCI1", 64) for options in ("learned+mean-sum", "mlp+mean-sum", "raw+deepsets")]
    steps += [(body, "HUGE", 1) for body in ("deepsets", "query", "mean-sum")]
    rows = []
    for options, data, batch in steps:
        rivals = pooled if options.endswith(SET_BODIES) else transformer
        beside = tuple(f"{mode}-cls" for mode in rivals if mode != "stock")
        label = f"Training step, {options}, " + (
            "100,000 points" if data == "HUGE" else f"{data}, batch {batch}"
        )
        rows.append(Row("controls", label, data, f"train:base+{options}:{batch}:1", 3, rivals, beside))
    return rows


def rival_rows(modes: tuple[str, ...], long_batch: int) -> list[Row]:
    rows = []
    for method, name, orbits in (("xpert", "xPerT", 16), ("persformer", "Persformer", long_batch)):
        for data, batch in (("NCI1", 64), ("ORBIT5K", orbits)):
            label = f"Training step of {name}, {data}, batch {batch}"
            rows.append(Row("rivals", label, data, f"train:{method}:{batch}:1", 3, modes))
    return rows


def gpu_rows() -> list[Row]:
    rows = []
    for runs, group, target in ((1, "one run", 4), (50, "50 runs", 3)):
        # Padding multiplies PROTEINS' tokens by 6 to 16, which only a step bound by launches could hide.
        for data, padded in (("NCI1", ("cudnn", "efficient")), ("PROTEINS", ("cudnn",) if runs == 1 else ())):
            label, case = f"Training step, {data}, batch 64, {group}", f"train:base:64:{runs}"
            ours = (OURS, COLD) if (data, runs) == ("NCI1", 1) else (OURS,)
            rows.append(Row("train", label, data, case, target, ("packed", *padded), ("packed-cls",), ours))
    rivals, beside = ("packed", "cudnn"), ("packed-cls", "cudnn-cls")
    for shape, target in (("small", 3), ("base", 3), ("large", 2)):
        label = f"Training step, ORBIT5K, batch 16, {shape}"
        rows.append(Row("train", label, "ORBIT5K", f"train:{shape}:16:1", target, rivals, beside))
    for data, batch in (("NCI1", 1024), ("ORBIT5K", 64)):
        label = f"Encoding, {data}, batch {batch}"
        rows.append(Row("encode", label, data, f"encode:base:{batch}:1", 3, rivals, beside))

    for heads, size in ((8, 8), (8, 16), (4, 32), (4, 64), (2, 128)):
        label = f"Attention, 16 sets of 1,904 tokens, {heads} heads of {size}"
        case, goal = f"attention:{heads * size}x{heads}x1:16:1", 2 if size <= 32 else None
        rows.append(Row("attention", label, "EVEN", case, goal, ("flash",), ("cudnn",)))
    for data, batch, target in (("ORBIT5K", 16, 2), ("NCI1", 64, 3), ("NCI1", 3200, 3)):
        label, case = f"Attention, {batch:,} sets of {data}, 4 heads of 32", f"attention:base:{batch}:1"
        rows.append(Row("attention", label, data, case, target, ("packed",), ("cudnn",)))
    for data, batch, runs in (("NCI1", 64, 1), ("NCI1", 64, 50), ("ORBIT5K", 16, 1)):
        label = f"Embedding, {data}, batch {batch}" + (f", {runs} runs" if runs > 1 else "")
        rows.append(Row("embed", label, data, f"embed:base:{batch}:{runs}", 3, ("packed",)))

    rows += control_rows(("packed",), ("packed",))
    rows += rival_rows(("cudnn", "efficient", "efficient-cls"), 16)
    modes = ("captured", "captured-compiled"), ("captured-compiled-cls",)
    return rows + [Row(PROTOCOL, f"50-run protocol, {data}", data, PROTOCOL, 3, *modes) for data in TU_SETS]


def openvino_rows() -> list[Row]:
    """Where the processor has no bf16 products, both sides compute in f32 again."""
    rows = []
    for data, name, batch in (("ONE", "1 × 30", 1), ("SHORT", "256 × 29", 256), ("LONG", "4 × 1,896", 4)):
        case, threads = f"model:base:{batch}:1", ("", "-serial") if batch == 1 else ("",)
        for ours, precision, peers in ((OURS, "f32", ("",)), (BF16, "bf16", ("", "-bf16"))):
            rivals = tuple(f"openvino{peer}{own}" for peer in peers for own in threads)
            beside, label = tuple(f"{mode}-cls" for mode in rivals), f"Encoding, {name} points, {precision}"
            rows.append(Row("openvino", label, data, case, 2, rivals, beside, (ours,)))
    return rows


def cpu_rows() -> list[Row]:
    rows = []
    rivals, beside = ("stock", "compiled"), ("eager-cls", "compiled-cls")
    for work, name, data, batch, target in (
        ("train", "Training step", "NCI1", 64, 4.0),
        ("train", "Training step", "PROTEINS", 64, 10.0),
        ("train", "Training step", "ORBIT5K", 2, 4.0),
        ("encode", "Encoding", "NCI1", 256, 4.0),
        ("encode", "Encoding", "ORBIT5K", 4, 1.5),
    ):
        label = f"{name}, {data}, batch {batch}"
        rows.append(Row(work, label, data, f"{work}:base:{batch}:1", target, rivals, beside))
    label = "One diagram of 30 points, one model"
    rows.append(Row("latency", label, "NCI1-30", "model:base:1:1", 2, (*rivals, "serial"), beside))
    rows += openvino_rows()
    rows += control_rows(("stock", "compiled"), ("eager", "compiled"))
    rows += rival_rows(("eager", "compiled", "eager-cls", "compiled-cls"), 2)
    making = (("ORBIT5K", "Making the ORBIT5K diagrams"), ("NCI1", "Making the NCI1 diagrams"))
    return rows + [Row(DIAGRAMS, label, data, DIAGRAMS, 5, ("gudhi",)) for data, label in making]


ROWS = {"cuda": gpu_rows(), "cpu": cpu_rows()}
