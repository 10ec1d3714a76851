"""What the benchmark times. Each workload's twin for amptrain is in configs/benchmark."""

from dataclasses import dataclass, replace

LEARNING_RATE = 1e-4
MOMENTUM = 0.9
WEIGHT_DECAY = 1e-4


@dataclass(frozen=True)
class Workload:
    config: str
    model: str
    classes: int
    batch: int
    shape: tuple[int, ...]
    initial_scale: float = 256
    device: str = "cuda"
    precision: str = "fp16"


GPU_WORKLOADS = {
    "resnet20": Workload("resnet20", "resnet20", 10, 128, (3, 32, 32)),
    "vgg19": Workload("vgg19", "vgg19", 1000, 200, (3, 32, 32), initial_scale=4096),
    "r3d_18-1": Workload("r3d_18-1", "r3d_18", 400, 1, (3, 16, 112, 112)),
    "r3d_18-4": Workload("r3d_18-4", "r3d_18", 400, 4, (3, 16, 112, 112)),
    "resnet50": Workload("resnet50", "resnet50", 1000, 256, (3, 224, 224)),
}
CPU_WORKLOADS = {
    f"resnet20-{precision}": replace(GPU_WORKLOADS["resnet20"], device="cpu", precision=precision)
    for precision in ("fp32", "bf16")
}
WORKLOADS = GPU_WORKLOADS | CPU_WORKLOADS


@dataclass(frozen=True)
class Form:
    """One way to run the step in PyTorch."""

    compiled: bool = False
    captured: bool = False  # in one CUDA graph; the CPU has none
    precision: str | None = None  # in place of the workload's, and then channels-first


FORMS = {
    "eager": Form(),
    "graph": Form(captured=True),
    "best": Form(compiled=True, captured=True),
    "eager-fp32": Form(precision="fp32"),
    "eager-tf32": Form(precision="tf32"),
}
CPU_FORMS = ("eager", "best")

# In place of a form: the device's matrix rate, from which the floors follow.
CEILING = "ceiling"
