"""The language model in this process: a frozen base, and a LoRA adapter where there is one."""

import gc
import importlib.util
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch
from transformers import AutoConfig, BitsAndBytesConfig, GenerationConfig

from upslope.envs.errors import MachineError, UserError
from upslope.envs.machine import nvidia_driver, usable_cores
from upslope.rl.config import template_variables
from upslope.rl.training import architectures, kernels, prefix_attention
from upslope.rl.training.chat import Chat, loading

# Our passes are never the same size twice, which would fragment PyTorch's usual pool. vLLM cannot sleep with this.
ALLOCATOR = {"PYTORCH_ALLOC_CONF": "expandable_segments:True"}
if not {"PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF"} & os.environ.keys():
    os.environ.update(ALLOCATOR)


class ModelSettings(NamedTuple):
    model: str
    device: str
    dtype: str
    quantization: str | None
    context: int
    seed: int
    lora_rank: int
    lora_alpha: int
    thinking: bool
    chat_template_kwargs: dict[str, Any]


def chat_for(settings: ModelSettings) -> Chat:
    return Chat(settings.model, template_variables(settings.thinking, settings.chat_template_kwargs))


def has_gpu() -> bool:
    return torch.cuda.is_available()


def default_device() -> str:
    """A GPU that PyTorch cannot use is an error, as a run on the CPU would silently get a far smaller model."""
    if has_gpu():
        return "cuda"
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not (driver := nvidia_driver()):
        return "cpu"
    build = f"CUDA {torch.version.cuda}" if torch.version.cuda else "CPUs alone"
    raise UserError(
        f"This machine has an NVIDIA GPU with driver {driver}, but PyTorch {torch.__version__}, which is built for "
        f"{build}, cannot use it. Update the driver, or install a PyTorch for the CUDA version that `nvidia-smi` "
        "shows. `--device cpu` runs without the GPU."
    )


def gpu_memory() -> tuple[int, int]:
    """Free and total bytes on this process's GPU."""
    if not has_gpu():
        raise UserError("PyTorch finds no GPU here. `--device cpu` runs without one.")
    return torch.cuda.mem_get_info(_gpu())


def gpu_has_bfloat16() -> bool:
    """A T4 or a V100 has not."""
    return not has_gpu() or torch.cuda.get_device_capability(_gpu()) >= (8, 0)


def gpu_and_cuda() -> tuple[str, str | None]:
    """The name of this process's GPU, and the version of CUDA that torch was built for."""
    return torch.cuda.get_device_name(), torch.version.cuda


def release_memory() -> None:
    """Free an earlier run's model. It lives on in reference cycles, which Python is in no hurry to collect."""
    gc.collect()
    torch.cuda.empty_cache()


class Model:
    def __init__(
        self, settings: ModelSettings, adapter: Path | None = None, trainable: bool = False, chat: Chat | None = None
    ) -> None:
        if settings.device == "cuda":
            gpu_memory()
            torch.cuda.set_device(_gpu())
            # cuDNN's attention builds a plan for each new shape, and ours never repeat.
            torch.backends.cuda.enable_cudnn_sdp(False)
        if "OMP_NUM_THREADS" not in os.environ:  # torch counts the host's cores, whatever a container may use.
            torch.set_num_threads(min(torch.get_num_threads(), usable_cores()))
        self.device = _gpu() if settings.device == "cuda" else torch.device("cpu")
        self.chat = chat or chat_for(settings)
        with loading(f"the model '{settings.model}'"), memory_explained("choose a smaller --model"):
            loader = architectures.loader_for(
                AutoConfig.from_pretrained(settings.model, trust_remote_code=False), adapter
            )
            options = {"dtype": settings.dtype, "device_map": self.device} | _quantized(settings)
            self.network = loader.from_pretrained(settings.model, trust_remote_code=False, **options).requires_grad_(
                False
            )
        for layer in self.network.modules():
            if hasattr(
                layer, "support_avx512bf16_for_cpu"
            ):  # bitsandbytes would repack it in a form that cannot learn.
                layer.support_avx512bf16_for_cpu = False
        self.parked: dict[torch.nn.Parameter, torch.Tensor] = {}
        # The makers' top-k and repetition penalty would make the sampler differ from the policy that is trained.
        self.network.generation_config = GenerationConfig()
        self.shares = prefix_attention.is_exact_for(self.network.config)
        if self.shares:
            part = "" if self.network.config.get_text_config() is self.network.config else "text_config"
            self.network.set_attn_implementation({part: prefix_attention.ATTENTION})
        if adapter or trainable:
            self.network = self._with_adapter(settings, adapter, trainable)
        head = self.network.get_output_embeddings()
        if trainable and self.shares and (type(head) is not torch.nn.Linear or head.weight.requires_grad):
            raise UserError(
                f"The adapter {adapter} changes the model's head, so it can be used but not trained further."
            )
        kernels.speed_up(self.network.eval(), calls_its_layers=self.shares)
        kernels.keep_freed_memory()

    def park(self) -> None:
        """Take the frozen weights off the GPU, to make room for vLLM's. They never change, so they are copied once."""
        for weight in self.network.parameters() if self.device.type == "cuda" else ():
            if not weight.requires_grad and type(weight) is torch.nn.Parameter:  # Quantized ones stay.
                if weight not in self.parked:
                    self.parked[weight] = weight.data.cpu()
                weight.data = self.parked[weight]
        torch.cuda.empty_cache()

    def unpark(self) -> None:
        for weight in self.parked:
            weight.data = weight.data.to(self.device)

    def _with_adapter(self, settings: ModelSettings, adapter: Path | None, trainable: bool) -> Any:
        """Add a new or a stored adapter. PEFT keeps it in float32, even on a model in bfloat16."""
        import peft

        if adapter is None:
            torch.manual_seed(settings.seed)
            size = {"r": settings.lora_rank, "lora_alpha": settings.lora_alpha}
            lora = peft.LoraConfig(
                task_type="CAUSAL_LM", target_modules=architectures.lora_targets(self.network), **size
            )
            return peft.get_peft_model(self.network, lora)
        with loading(f"the adapter {adapter}"):
            return peft.PeftModel.from_pretrained(self.network, adapter, is_trainable=trainable, torch_device="cpu")


def _quantized(settings: ModelSettings) -> dict[str, Any]:
    if not settings.quantization:
        return {}
    if not importlib.util.find_spec("bitsandbytes"):
        raise UserError("--quantization needs bitsandbytes: `pip install '.[qlora]'` in the checkout.")
    kind = {"bnb_4bit_quant_type": settings.quantization, "bnb_4bit_compute_dtype": settings.dtype}
    return {"quantization_config": BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_use_double_quant=True, **kind)}


@contextmanager
def memory_explained(option: str) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        raise MachineError(f"the GPU ran out of memory; {option}") from None


def _gpu() -> torch.device:
    return torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))
