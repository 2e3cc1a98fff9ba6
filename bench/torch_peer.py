"""Times PyTorch on one workload of `ingot bench`, and prints the same JSON fields.

A step is forward, backward, global norm clipping and fused AdamW, on random weights and data.
On a GPU the language models but tinylm run under bf16 autocast; all else is f32.
The mode `autocast` is eager under bf16 autocast, on any device. The mode `float8` is compiled,
with the layers' matmuls in torchao's float8. The mode `unsloth` is for the LoRA workloads.
"""

import argparse
import json
import math
import os
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import nn

Step = Callable[[], None]

WARM_UP_SECONDS = 0.5  # a GPU's clocks rise only under load
ROUND_SECONDS = 0.4
ROUNDS = 5
ATTENTION = ["q_proj", "k_proj", "v_proj", "o_proj"]
COMPILED_MODES = ("compiled", "float8")


@dataclass(frozen=True)
class Workload:
    model: nn.Module
    loss: Callable[[], torch.Tensor]
    items: int  # tokens or examples in a step
    bf16_on_gpu: bool = False


def language_model(model: nn.Module, batch: int, length: int) -> Workload:
    ids = torch.randint(model.config.vocab_size, (batch, length))
    return Workload(model, lambda: model(input_ids=ids, labels=ids).loss, ids.numel(), True)


def llama(
    width: int,
    hidden: int,
    layers: int,
    heads: int,
    key_heads: int,
    vocabulary: int,
    tied: bool = True,
) -> nn.Module:
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(
        hidden_size=width,
        intermediate_size=hidden,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        num_key_value_heads=key_heads,
        vocab_size=vocabulary,
        tie_word_embeddings=tied,
        use_cache=False,
    )
    return LlamaForCausalLM(config)


smol_135m = partial(llama, 576, 1536, layers=30, heads=9, key_heads=3, vocabulary=49152)
llama_1b = partial(llama, 2048, 8192, layers=16, heads=32, key_heads=8, vocabulary=128256)
llama_8b = partial(
    llama, 4096, 14336, layers=32, heads=32, key_heads=8, vocabulary=128256, tied=False
)


def qwen_hybrid() -> nn.Module:
    """Its fast kernels are those of flash-linear-attention and causal-conv1d, if installed."""
    from transformers import Qwen3_5ForCausalLM, Qwen3_5TextConfig

    config = Qwen3_5TextConfig(
        hidden_size=1024,
        intermediate_size=3584,
        num_hidden_layers=24,
        num_attention_heads=8,
        num_key_value_heads=2,
        linear_num_value_heads=16,
        tie_word_embeddings=True,
        use_cache=False,
    )
    return Qwen3_5ForCausalLM(config)


def qwen_experts() -> nn.Module:
    from transformers import Qwen3MoeConfig, Qwen3MoeForCausalLM

    config = Qwen3MoeConfig(
        num_hidden_layers=12,
        head_dim=128,
        norm_topk_prob=True,
        use_cache=False,
        experts_implementation="grouped_mm",
    )
    return Qwen3MoeForCausalLM(config)


def gpt2() -> Workload:
    from transformers import GPT2Config, GPT2LMHeadModel

    config = GPT2Config(
        vocab_size=50304, attn_pdrop=0.0, embd_pdrop=0.0, resid_pdrop=0.0, use_cache=False
    )
    return language_model(GPT2LMHeadModel(config), 16, 1024)


def bert() -> Workload:
    """With BERT's dropout. The examples have 16 to 256 tokens, and are padded to the longest."""
    from transformers import BertConfig, BertForSequenceClassification

    model = BertForSequenceClassification(BertConfig())
    ids, labels = torch.randint(model.config.vocab_size, (64, 256)), torch.arange(64) % 2
    mask = (torch.arange(256) < torch.linspace(16, 256, 64).round()[:, None]).long()
    return Workload(
        model,
        lambda: model(input_ids=ids, attention_mask=mask, labels=labels).loss,
        int(mask.sum()),
        True,
    )


def with_lora(make: Callable[[], nn.Module], targets: str | list[str] = "all-linear") -> Workload:
    from peft import LoraConfig, get_peft_model

    adapters = LoraConfig(r=16, target_modules=targets)
    return language_model(get_peft_model(make().to(torch.bfloat16), adapters), 4, 2048)


def save_fresh(make: Callable[[], nn.Module], folder: str) -> None:
    """In bf16, with a tokenizer that nothing uses: unsloth loads models only from files."""
    from tokenizers import Tokenizer, models
    from transformers import PreTrainedTokenizerFast

    torch.set_default_dtype(torch.bfloat16)
    with torch.device("cuda"):
        make().save_pretrained(folder)
    torch.set_default_dtype(torch.float32)
    torch.cuda.empty_cache()
    words = models.WordLevel({"<pad>": 0, "<s>": 1, "</s>": 2, "<unk>": 3}, unk_token="<unk>")
    special = {"pad_token": "<pad>", "bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
    PreTrainedTokenizerFast(tokenizer_object=Tokenizer(words), **special).save_pretrained(folder)


# Each workload's model and its examples, and whether its base is in NF4.
UNSLOTH_WORKLOADS: dict[str, tuple[Callable[[], nn.Module], int, bool]] = {
    "lora1b": (llama_1b, 4, False),
    "qlora8b": (llama_8b, 1, True),
    "hybrid": (qwen_hybrid, 4, False),
    "experts": (qwen_experts, 4, False),
}


def unsloth_workload(name: str) -> Workload:
    """Without recomputation, as Ingot runs where memory allows. It is unsloth's fastest way."""
    os.environ["UNSLOTH_DISABLE_STATISTICS"] = "1"
    from unsloth import FastLanguageModel

    make, batch, nf4 = UNSLOTH_WORKLOADS[name]
    with tempfile.TemporaryDirectory() as folder:
        save_fresh(make, folder)
        model, _ = FastLanguageModel.from_pretrained(
            folder, 2048, torch.bfloat16, load_in_4bit=nf4, use_gradient_checkpointing=False
        )
    targets = {"target_modules": ATTENTION} if name == "experts" else {}
    model = FastLanguageModel.get_peft_model(
        model, r=16, use_gradient_checkpointing=False, **targets
    )
    with torch.device("cuda"):
        return language_model(model.train(), batch, 2048)


def tinylm() -> Workload:
    model = llama(128, 384, layers=4, heads=4, key_heads=2, vocabulary=256)
    return replace(language_model(model, 16, 128), bf16_on_gpu=False)


def classifier(layers: list[nn.Module], examples: torch.Tensor) -> Workload:
    model = nn.Sequential(*layers)
    labels = torch.randint(10, (len(examples),))
    return Workload(
        model, lambda: nn.functional.cross_entropy(model(examples), labels), len(examples)
    )


def mlp() -> Workload:
    layers = [nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 10)]
    return classifier(layers, torch.randn(128, 784))


def cnn() -> Workload:
    layers = []
    for inputs, outputs in (1, 32), (32, 64):
        layers += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)]
    layers += [nn.Flatten(), nn.Linear(64 * 7 * 7, 128), nn.ReLU(), nn.Linear(128, 10)]
    return classifier(layers, torch.randn(128, 1, 28, 28))


def normed(inputs: int, outputs: int, size: int, stride: int) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


class Residual(nn.Module):  # type: ignore[misc]
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.branch = nn.Sequential(
            normed(inputs, outputs, 3, stride), nn.ReLU(), normed(outputs, outputs, 3, 1)
        )
        self.shortcut = normed(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.relu(self.branch(x) + self.shortcut(x))


def resnet() -> Workload:
    widths = [64] + [64 << block // 2 for block in range(8)]
    layers = [normed(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    layers += [Residual(widths[block], widths[block + 1]) for block in range(8)]
    layers += [nn.AvgPool2d(7), nn.Flatten(), nn.Linear(512, 10)]
    # The layout in which PyTorch is fastest.
    images = torch.randn(64, 3, 224, 224).contiguous(memory_format=torch.channels_last)
    workload = classifier(layers, images)
    workload.model.to(memory_format=torch.channels_last)
    return workload


def recurrent(cell: Callable[..., nn.Module]) -> Workload:
    embedding = nn.Embedding(256, 128)
    recurrence = cell(128, 512, batch_first=True)
    head = nn.Linear(512, 256)
    ids, labels = torch.randint(256, (2, 64, 128))

    def loss() -> torch.Tensor:
        states, _ = recurrence(embedding(ids))
        return nn.functional.cross_entropy(head(states).flatten(0, 1), labels.flatten())

    return Workload(nn.ModuleList([embedding, recurrence, head]), loss, ids.numel())


WORKLOADS: dict[str, Callable[[], Workload]] = {
    "gpt2": gpt2,
    "smol135": lambda: language_model(smol_135m(), 16, 1024),
    "smol135s": lambda: language_model(smol_135m(), 1, 512),
    "llama1b": lambda: language_model(llama_1b(), 4, 2048),
    "lora1b": partial(with_lora, llama_1b),
    "hybrid": partial(with_lora, qwen_hybrid),
    "experts": partial(with_lora, qwen_experts, ATTENTION),
    "bert": bert,
    "tinylm": tinylm,
    "mlp": mlp,
    "cnn": cnn,
    "resnet": resnet,
    "lstm": partial(recurrent, nn.LSTM),
    "gru": partial(recurrent, nn.GRU),
    "rnn": partial(recurrent, nn.RNN),
}


def training_step(workload: Workload, device: str, mode: str) -> Step:
    if mode == "float8":
        from torchao.float8 import convert_to_float8_training

        convert_to_float8_training(
            workload.model, module_filter_fn=lambda _, name: name != "lm_head"
        )
    trained = [p for p in workload.model.parameters() if p.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=1e-4, fused=True, capturable=mode == "graph")
    forward = torch.compile(workload.loss) if mode in COMPILED_MODES else workload.loss
    bf16 = mode == "autocast" or (workload.bf16_on_gpu and device == "cuda")

    def step() -> None:
        with torch.autocast(device, torch.bfloat16, enabled=bf16):
            loss = forward()
        loss.backward()
        nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        optimizer.zero_grad()

    return step


def eigen_step(device: str) -> Step:
    """The one workload that trains nothing. PyTorch can neither compile nor capture it."""
    matrix = torch.randn(512, 512, device=device)

    def step() -> None:
        torch.linalg.eigh(matrix)

    return step


def make_step(name: str, device: str, mode: str) -> tuple[Step, int]:
    """With the number of items in it."""
    if name == "eigen":
        return eigen_step(device), 1
    if mode == "unsloth":
        workload = unsloth_workload(name)
    else:
        with torch.device(device):
            workload = WORKLOADS[name]()
    return training_step(workload, device, mode), workload.items


def captured(step: Step) -> Step:
    """The step as one CUDA graph. Capturing needs a step that has already run on a side stream."""
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        step()
        step()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()

    # The graph works in the optimizer's memory, which only `step` keeps alive.
    def replay(_kept: Step = step) -> None:
        graph.replay()

    return replay


def seconds_for(step: Step, count: int, device: str) -> float:
    start = time.perf_counter()
    for _ in range(count):
        step()
    if device == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter() - start


def median_step_seconds(step: Step, device: str) -> float:
    warm_up: list[float] = []
    while sum(warm_up) < WARM_UP_SECONDS:
        warm_up.append(seconds_for(step, 1, device))
    count = math.ceil(ROUND_SECONDS / warm_up[-1])
    return statistics.median(seconds_for(step, count, device) / count for _ in range(ROUNDS))


def peak_resident_bytes() -> int:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def wait_for_turn(device: str) -> None:
    """Tells compare.py that this process is idle, and waits until it has the device to itself."""
    if device == "cuda":
        torch.cuda.empty_cache()
    print("ready", flush=True)
    if not sys.stdin.readline():
        sys.exit("the turn never came")


def measure(name: str, device: str, mode: str, wait: bool) -> dict[str, object]:
    resident_before = peak_resident_bytes()
    start = time.perf_counter()
    step, items = make_step(name, device, mode)
    if mode == "graph":
        step = captured(step)
    first_step = time.perf_counter() - start

    # Only compiling is worth doing beside other peers. An eager step would crowd their memory.
    eager = mode in ("eager", "autocast")
    if wait and eager:
        wait_for_turn(device)
    first_step += seconds_for(step, 1, device)
    if wait and not eager:
        wait_for_turn(device)

    on_gpu = device == "cuda"
    if on_gpu and mode in (*COMPILED_MODES, "unsloth"):
        torch.cuda.reset_peak_memory_stats()  # loading and trial runs are not the step's
    seconds = median_step_seconds(step, device)
    peak = torch.cuda.max_memory_allocated() if on_gpu else peak_resident_bytes() - resident_before
    return {
        "ms_per_step": seconds * 1e3,
        "items_per_second": items / seconds,
        "peak_bytes": peak,
        "first_step_seconds": first_step,
        "device": torch.cuda.get_device_name() if on_gpu else f"{torch.get_num_threads()} threads",
        "version": torch.__version__,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=[*WORKLOADS, "qlora8b", "eigen"])
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument(
        "--mode",
        choices=["eager", "autocast", *COMPILED_MODES, "graph", "unsloth"],
        default="eager",
    )
    parser.add_argument(
        "--wait", action="store_true", help='print "ready", then read a line, before timing'
    )
    args = parser.parse_args()
    if args.device == "cuda" and not torch.cuda.is_available():
        parser.error("this PyTorch finds no CUDA device")
    if args.mode in ("graph", "float8", "unsloth") and args.device != "cuda":
        parser.error(f"the mode {args.mode} needs --device cuda")
    if args.mode == "unsloth" and args.workload not in UNSLOTH_WORKLOADS:
        parser.error(f"the mode unsloth is for {', '.join(UNSLOTH_WORKLOADS)}")
    if args.workload == "qlora8b" and args.mode != "unsloth":
        parser.error("qlora8b has only the mode unsloth")
    if args.workload == "eigen" and args.mode != "eager":
        parser.error("eigen has only the eager mode")
    print(json.dumps(measure(args.workload, args.device, args.mode, args.wait)))


if __name__ == "__main__":
    main()
