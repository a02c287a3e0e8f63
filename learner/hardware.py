"""Chooses the learner's device and precision, on the node where it runs."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from brickyard.core.errors import BadInput
from brickyard.core.process_variables import same_imports
from brickyard.core.settings import Settings

NO_GPU = f"torch {torch.__version__} finds no GPU here"


@dataclass(frozen=True)
class Hardware:
    """Says which device the learner uses, and whether its CNN runs in bf16."""

    device: torch.device
    bf16: bool
    warning: str | None = None

    def __str__(self) -> str:
        precision = "bf16" if self.bf16 else "fp32"
        if self.device.type == "cuda":
            return f"cuda ({torch.cuda.get_device_name(self.device)}), {precision}"
        threads = torch.get_num_threads()
        return f"cpu ({threads} thread{'s' * (threads > 1)}), {precision}"


def choose_hardware(settings: Settings, reserved: bool = False) -> Hardware:
    """Return the hardware that the settings ask for, or the best that works here. This tries the GPU, if any.

    `reserved` says that a cluster has set a GPU aside for this learner, so that not using one deserves a warning.
    """
    wanted = settings.learner.device
    trouble = None if wanted == "cpu" else _gpu_trouble()
    if trouble and wanted == "cuda":
        raise _refusal(trouble)
    on_gpu, warning = wanted != "cpu" and not trouble, None
    if trouble and (reserved or torch.cuda.is_available()):
        warning = f"{trouble}, so the learner runs on the CPU and a GPU stands idle; install a torch that suits it"
    # Emulated bf16 is several times slower than fp32, and torch reports it as supported all the same.
    if on_gpu:
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = any(torch.cpu.get_capabilities().get(flag) for flag in ("avx512_bf16", "amx_bf16"))
    bf16 = native and settings.learner.precision == "auto" and settings.network.torso.endswith("-cnn")
    return Hardware(torch.device("cuda" if on_gpu else "cpu"), bf16, warning)


def check_gpu() -> None:
    """Raise BadInput unless torch can run on this machine's GPU. The trial runs in a process of its own.

    Here it would leave a CUDA context, which takes memory and locks the learner out of a GPU in exclusive mode.
    """
    if not torch.cuda.device_count():  # counting makes no context
        raise _refusal(NO_GPU)
    command = [sys.executable, "-P", "-c", f"import {__name__} as h; print(h._gpu_trouble() or '')"]
    trial = subprocess.run(command, env=os.environ | same_imports(), capture_output=True, text=True)
    if trial.returncode:
        said = trial.stderr.strip().rpartition("\n")[2]
        raise _refusal(f"a trial of the GPU ended with exit status {trial.returncode} ({said or 'no message'})")
    if trouble := trial.stdout.splitlines()[-1]:
        raise _refusal(trouble)


def keep_off_the_gpu(optimizer: torch.optim.Optimizer) -> None:
    """Keep an optimiser whose parameters are all on the CPU from making a CUDA context.

    Each of torch's steps asks the GPU whether a graph is being captured, wherever the parameters are. Hiding the GPU
    is no remedy in a user's own process, which could then never use it again.
    """
    if all(parameter.is_cpu for group in optimizer.param_groups for parameter in group["params"]):
        vars(optimizer)["_accelerator_graph_capture_health_check"] = lambda: None


def _refusal(trouble: str) -> BadInput:
    return BadInput(f"the device is cuda, but {trouble}; use --device cpu")


def _gpu_trouble() -> str | None:
    """Return why torch cannot run on the GPU, or None if it can.

    This runs an operation there, since torch calls a GPU available even if it has no kernels for one of that age.
    """
    if not torch.cuda.is_available():
        return NO_GPU
    try:
        _use_the_gpu()
    except RuntimeError as error:
        return f"torch {torch.__version__} cannot run on this GPU ({str(error).partition(chr(10))[0]})"
    return None


def _use_the_gpu() -> None:
    (torch.ones(1, device="cuda") + 1).item()


def cpu_threads(settings: Settings, spare_cpus: int) -> int:
    """Return how many threads the learner should use.

    An MLP's layers are too small to share out, so it gets one. A CNN takes the spare CPUs, up to 8.
    """
    return settings.learner.threads or (1 if settings.network.torso == "mlp" else max(1, min(spare_cpus, 8)))


@contextmanager
def without_denormals() -> Iterator[None]:
    """Treat denormal floats as zero within the block.

    The optimiser's moments for silent units fade into numbers so small that some CPUs take a hundred times as long over
    them.
    """
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
