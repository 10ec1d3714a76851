"""What the benchmark times. amptrain's twin of a workload is in configs/benchmark, or exported."""

from dataclasses import dataclass, replace

LEARNING_RATE = 1e-4
MOMENTUM = 0.9
WEIGHT_DECAY = 1e-4


@dataclass(frozen=True)
class Workload:
    config: str | None
    model: str
    classes: int
    batch: int
    shape: tuple[int, ...]
    initial_scale: float = 256
    device: str = "cuda"
    precision: str = "fp16"
    layer: str | None = None  # only this one is timed, in all three directions


def from_torchvision(model: str, batch: int = 128) -> Workload:
    return Workload(None, model, 1000, batch, (3, 224, 224))


GPU_WORKLOADS = {
    "resnet20": Workload("resnet20", "resnet20", 10, 128, (3, 32, 32)),
    "vgg19": Workload("vgg19", "vgg19", 1000, 200, (3, 32, 32), initial_scale=4096),
    "r3d_18-1": Workload("r3d_18-1", "r3d_18", 400, 1, (3, 16, 112, 112)),
    "r3d_18-4": Workload("r3d_18-4", "r3d_18", 400, 4, (3, 16, 112, 112)),
    "resnet50": Workload("resnet50", "resnet50", 1000, 256, (3, 224, 224)),
    "unet3d": Workload("unet3d", "unet3d", 3, 2, (1, 128, 128, 128)),
    "nnunet": Workload(None, "nnunet", 3, 2, (1, 128, 128, 128)),
    "mobilenet_v2": from_torchvision("mobilenet_v2"),
    "efficientnet_b0": from_torchvision("efficientnet_b0"),
    "depthwise-3d": Workload("depthwise-3d", "depthwise-3d", 10, 8, (64, 32, 56, 56), layer="conv"),
    "grouped": Workload("grouped", "grouped", 10, 32, (12, 256, 256), layer="conv"),
}
# No kernel was tuned on these.
OTHER_WORKLOADS = {
    "alexnet": from_torchvision("alexnet", 256),
    "convnext_tiny": from_torchvision("convnext_tiny"),
    "mnasnet1_0": from_torchvision("mnasnet1_0"),
    "regnet_x_1_6gf": from_torchvision("regnet_x_1_6gf"),
    "resnext50_32x4d": from_torchvision("resnext50_32x4d"),
    "mc3_18": Workload(None, "mc3_18", 400, 8, (3, 16, 112, 112)),
}
CPU_WORKLOADS = {
    f"resnet20-{precision}": replace(GPU_WORKLOADS["resnet20"], device="cpu", precision=precision)
    for precision in ("fp32", "bf16")
}
WORKLOADS = GPU_WORKLOADS | OTHER_WORKLOADS | CPU_WORKLOADS


def find_workload(name: str) -> Workload:
    """One of the tables', or MODEL@BATCH for any of torchvision's image classifiers."""
    model, _, batch = name.partition("@")
    return from_torchvision(model, int(batch)) if batch.isdecimal() else WORKLOADS[name]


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
