"""The PyTorch jobs of the trace study: each has one known fault, or none."""

import random
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any


@dataclass(frozen=True)
class Job:
    """A training loop. The defaults are those of a well-tuned one."""

    model: str
    batch: int
    size: tuple[int, ...] = (224, 224)
    device: str = "cuda"
    ranks: int = 1
    precision: str = "bf16"  # fp16 adds a GradScaler; fp32 forbids TF32, and tf32 allows it
    fp32_stage: str = ""  # a module that runs in fp32, outside autocast
    channels_last: bool = True
    compiled: bool = False
    compile_mode: str = "default"
    captured: bool = False  # the whole step in one CUDA graph
    accumulate: int = 1
    optimizer: str = "sgd"
    fused: bool = True
    foreach: bool = False  # if it is not fused
    # Or loader; inline: the loop reads the data set itself; pageable or pinned: a batch is copied
    source: str = "resident"
    load_ms: float = 0  # what one batch takes the data set
    workers: int = 0
    persistent: bool = False
    epoch_batches: int = 1 << 20
    threads: int = 1
    monitor: str = ""  # activations or gradients: takes a norm of each
    reads_back: bool = False  # .item() on each of those norms
    sync_bn: bool = False
    hook: str = ""  # DDP's: fp16 compresses, none sends nothing
    uses_ddp: bool = True  # otherwise the loop calls all_reduce on each gradient
    late_rank: int = -1  # it alone sleeps, or has the slow data set
    late_phase: str = ""
    late_ms: float = 0
    # Beside training: evaluate, save, garbage (on the late rank), collect, or enlarge the batch
    chore: str = ""
    chore_every: int = 1
    takes_turns: bool = False  # each rank does its chore in another step
    collects: bool = True  # Python's garbage collector is on


Change = dict[str, Any]


@dataclass(frozen=True)
class Case:
    name: str
    job: Job
    cause: str = ""  # empty: no fault was put in
    removal: Change = field(default_factory=dict)
    advice: dict[str, Change] = field(default_factory=dict)  # other remedies, by a word of theirs
    shapes: bool = True
    stacks: bool = False
    profiled_steps: int = 4  # 0: the advice is only timed


CIFAR = (32, 32)
VIDEO = (16, 112, 112)
# Batches at which the GPU, not the host, sets the pace.
LARGE = (
    Job("resnet50", 192),
    Job("resnet34", 384),
    Job("resnext50_32x4d", 160),
    Job("vgg16_bn", 96),
    Job("r3d_18", 48, VIDEO),
)
COMPILED = Job("convnet", 384, (128, 128), compiled=True)
ON_CPU = Job("convnet", 8, CIFAR, "cpu", precision="fp32", channels_last=False)


def list_healthy(draw: random.Random) -> Iterator[Case]:
    first, second, third = draw.sample(LARGE, 3)
    yield Case("compiled", COMPILED)
    yield Case("cpu-compiled", replace(ON_CPU, ranks=2, compiled=True))
    yield Case("resident", first)
    yield Case("loader", replace(second, source="loader", load_ms=30, workers=3), shapes=False)
    yield Case("accumulating", replace(third, accumulate=2, precision="fp16"), stacks=True)
    yield Case("graph", Job("resnet20", 128, CIFAR, captured=True))
    yield Case("2-ranks", Job("resnet20", 512, CIFAR, ranks=2))
    for ranks in (1, 2, 3):
        yield Case(f"cpu-{ranks}", replace(ON_CPU, ranks=ranks, source="loader"))
    yield Case("cpu-accumulating", replace(ON_CPU, model="resnet20", ranks=3, accumulate=2))


def list_input(draw: random.Random) -> Iterator[Case]:
    def slow(job: Job, ms: float, **more: Any) -> Job:
        return replace(job, source="loader", load_ms=ms * draw.uniform(0.85, 1.2), **more)

    workers = {"workers": 6}
    yield Case("compiled", slow(COMPILED, 40), "input", workers)
    yield Case("weak", slow(draw.choice(LARGE), 60), "input", workers)
    yield Case("strong", slow(draw.choice(LARGE), 160), "input", workers, shapes=False)
    yield Case("one-worker", slow(draw.choice(LARGE), 130, workers=1), "input", workers)
    yield Case("cpu-weak", slow(ON_CPU, 15, ranks=2), "input", workers)
    yield Case("cpu-strong", slow(ON_CPU, 90, ranks=3), "input", workers)
    inline = replace(slow(ON_CPU, 60), source="inline")
    yield Case("cpu-inline", inline, "input", workers | {"source": "loader"})
    epochs = replace(ON_CPU, source="loader", workers=2, epoch_batches=1)
    yield Case("cpu-epochs", epochs, "input", {"persistent": True})
    pinned = {"source": "pinned"}
    yield Case("pageable-weak", Job("resnet18", 384, source="pageable"), "input", pinned)
    yield Case("pageable-strong", Job("alexnet", 512, source="pageable"), "input", pinned)


def list_host(draw: random.Random) -> Iterator[Case]:
    graph = {"captured": True}
    small = Job(draw.choice(("resnet20", "resnet32", "resnet56")), 128, CIFAR)
    compiled = Job("resnet20", 64, CIFAR, compiled=True)
    mode = {"compile_mode": "reduce-overhead"}
    yield Case("compiled", compiled, "launch_bound", graph, {"reduce-overhead": mode})
    yield Case("strong", small, "launch_bound", graph, {"batch": {"batch": 1024}})
    yield Case("scaler", Job("r3d_18", 1, VIDEO, precision="fp16"), "launch_bound", graph)
    weak = draw.choice((Job("resnet50", 40), Job("resnet18", 64), Job("mobilenet_v2", 64)))
    yield Case("weak", weak, "launch_bound", graph, stacks=True)
    pausing = Job("resnet34", 192, late_rank=0, late_phase="forward", late_ms=40)
    yield Case("pause", pausing, "launch_bound", {"late_ms": 0})

    def reading(job: Job, monitor: str) -> Job:
        return replace(job, monitor=monitor, reads_back=True)

    keep = {"reads_back": False}
    deep = draw.choice((Job("resnet50", 160), Job("resnext50_32x4d", 128)))
    yield Case("strong", reading(deep, "activations"), "host_sync", keep)
    yield Case("weak", reading(deep, "gradients"), "host_sync", keep, stacks=True)
    yield Case("deep", reading(Job("resnet101", 192), "activations"), "host_sync", keep)
    scaled = Job("resnet50", 96, precision="fp16", fused=False, foreach=True)
    yield Case("scaler", scaled, "host_sync", {"fused": True})
    for model, batch in ("resnet50", 160), ("resnet101", 192), ("densenet121", 256):
        adamw = replace(scaled, model=model, batch=batch, optimizer="adamw")
        yield Case(f"scaler-{model}", adamw, "host_sync", {"fused": True})


def list_kernels(draw: random.Random) -> Iterator[Case]:
    def looping(job: Job) -> Job:
        return replace(job, optimizer=draw.choice(("adam", "adamw")), fused=False)

    fused = {"fused": True}
    wide = Job("wide", 64, CIFAR)
    yield Case("strong", looping(wide), "optimizer", fused, {"batch": {"batch": 256}})
    yield Case(
        "foreach", replace(wide, optimizer="adamw", fused=False, foreach=True), "optimizer", fused
    )
    yield Case("weak", looping(Job(draw.choice(("vgg11", "vgg13")), 48)), "optimizer", fused)
    yield Case("cpu", looping(replace(ON_CPU, model="dense")), "optimizer", fused)

    amp = {"precision": "bf16"}
    whole = draw.choice((Job("resnet18", 384), Job("vgg11", 96), Job("resnet50", 160)))
    yield Case("compiled", replace(COMPILED, precision="fp32"), "no_tensor_cores", amp)
    yield Case(
        "strong",
        replace(whole, precision="fp32"),
        "no_tensor_cores",
        amp,
        {"allow_tf32": {"precision": "tf32"}},
    )
    stage = Job("resnet34", 320, fp32_stage=draw.choice(("layer2", "layer4")))
    yield Case("weak", stage, "no_tensor_cores", {"fp32_stage": ""})

    last = {"channels_last": True}
    plain = Job(draw.choice(("vgg16", "vgg19")), 96)
    for name, job in ("strong", draw.choice(LARGE[:3])), ("weak", plain), ("3d", LARGE[4]):
        yield Case(name, replace(job, channels_last=False), "layout", last)
    yield Case("tf32", Job("resnet34", 256, precision="tf32", channels_last=False), "layout", last)

    depthwise = Job("depthwise", 4, (64, 64, 64))
    first = {"channels_last": False}
    yield Case("depthwise", depthwise, "slow_layer", first)


def list_ranks(draw: random.Random) -> Iterator[Case]:
    def late(job: Job, ranks: int, ms: float) -> Job:
        phase = draw.choice(("forward", "backward"))
        ms *= draw.uniform(0.85, 1.2)
        return replace(
            job, ranks=ranks, late_rank=draw.randrange(ranks), late_phase=phase, late_ms=ms
        )

    on_time = {"late_ms": 0}
    small = Job("resnet20", 128, CIFAR)
    yield Case("weak", late(small, 2, 50), "straggler", on_time)
    yield Case("strong", late(small, 3, 150), "straggler", on_time)
    yield Case("cpu-weak", late(ON_CPU, 3, 10), "straggler", on_time)
    yield Case("cpu-strong", late(replace(ON_CPU, model="resnet20"), 2, 80), "straggler", on_time)
    pair = replace(ON_CPU, ranks=2, chore_every=4)
    garbage = replace(pair, chore="garbage", late_rank=draw.randrange(2))
    disable: dict[str, Change] = {"gc.disable": {"collects": False}}
    yield Case("cpu-garbage", garbage, "straggler", {"chore": ""}, disable, profiled_steps=12)
    for chore, words in ("collect", "same step"), ("enlarge", "one size"):
        uneven = replace(pair, chore=chore, chore_every=2, takes_turns=True)
        even: dict[str, Change] = {words: {"takes_turns": False}}
        yield Case(f"cpu-{chore}", uneven, "imbalance", {"chore": ""}, even, profiled_steps=8)

    silent = {"hook": "none"}
    advice: dict[str, Change] = {"compress_hook": {"hook": "fp16"}, "no_sync": {"accumulate": 4}}
    heavy = Job(draw.choice(("alexnet", "vgg11")), 16, ranks=2)
    yield Case("strong", heavy, "allreduce", silent, advice)
    yield Case("weak", Job("resnet18", 32, ranks=3), "allreduce", silent)
    yield Case("cpu-strong", replace(ON_CPU, model="dense", ranks=3), "allreduce", silent, advice)
    dense = replace(ON_CPU, model="dense", batch=64, ranks=2)
    yield Case("cpu-weak", dense, "allreduce", silent, {"batch": {"batch": 128}})
    by_hand = replace(ON_CPU, model="resnet20", ranks=3, uses_ddp=False)
    ddp: Change = {"uses_ddp": True}
    yield Case("cpu-by-hand", by_hand, "allreduce", ddp | silent, {"DistributedDataParallel": ddp})

    local = {"sync_bn": False}
    yield Case("strong", replace(small, ranks=2, sync_bn=True), "syncbn", local)
    yield Case("weak", Job("convnet", 64, CIFAR, ranks=3, sync_bn=True), "syncbn", local)


def list_native(_: random.Random) -> Iterator[Case]:
    """Causes that only amptrain's own runs show. Their findings have advice for PyTorch too."""

    def untraced(name: str, job: Job, cause: str, advice: dict[str, Change]) -> Case:
        return Case(name, job, cause, advice=advice, profiled_steps=0)

    for chore, cause in ("evaluate", "evaluation"), ("save", "checkpoint"):
        job = replace(ON_CPU, model="dense", chore=chore)
        yield untraced("cpu", job, cause, {"less often": {"chore_every": 4}})
    crowded = replace(ON_CPU, ranks=2, threads=8)
    yield untraced("cpu", crowded, "oversubscribed", {"OMP_NUM_THREADS": {"threads": 1}})
    yield untraced(
        "eager",
        replace(COMPILED, compiled=False, precision="tf32"),
        "memory_bound",
        {"torch.compile": {"compiled": True}, "torch.autocast": {"precision": "bf16"}},
    )


def list_cases(seed: int) -> list[Case]:
    """The seed draws models, delays and the late rank."""
    draw = random.Random(seed)
    return [
        replace(case, name=f"{case.cause or 'healthy'}-{case.name}")
        for group in (list_healthy, list_input, list_host, list_kernels, list_ranks, list_native)
        for case in group(draw)
    ]
