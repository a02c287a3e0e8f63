"""Choosing the learner's device and precision, on the node where it runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from brickyard.core.errors import BadInput
from brickyard.core.settings import Settings


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    bf16: bool

    def __str__(self) -> str:
        precision = "bf16" if self.bf16 else "fp32"
        if self.device.type == "cuda":
            return f"cuda ({torch.cuda.get_device_name(self.device)}), {precision}"
        threads = torch.get_num_threads()
        return f"cpu ({threads} thread{'s' * (threads > 1)}), {precision}"


def choose_hardware(settings: Settings) -> Hardware:
    wanted = settings.learner.device
    on_gpu = wanted != "cpu" and torch.cuda.is_available()
    if wanted == "cuda" and not on_gpu:
        raise BadInput(f"the device is cuda, but torch {torch.__version__} finds no GPU here; use --device cpu")
    # Emulated bf16 is several times slower than fp32, and torch reports it as supported all the same.
    if on_gpu:
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = any(torch.cpu.get_capabilities().get(flag) for flag in ("avx512_bf16", "amx_bf16"))
    bf16 = native and settings.learner.precision == "auto" and settings.network.torso.endswith("-cnn")
    return Hardware(torch.device("cuda" if on_gpu else "cpu"), bf16)


def cpu_threads(settings: Settings, spare_cpus: int) -> int:
    """An MLP's layers are too small to share out. A CNN takes the spare CPUs, up to 8."""
    return settings.learner.threads or (1 if settings.network.torso == "mlp" else max(1, min(spare_cpus, 8)))


@contextmanager
def without_denormals() -> Iterator[None]:
    """The moments of silent units fade into numbers so small that some CPUs take a hundred times as long over them."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
