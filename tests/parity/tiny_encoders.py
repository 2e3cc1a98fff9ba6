"""Tiny random encoders, and decoders to classify or embed with, with tokenizers and texts."""

import copy
import random
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers
from tiny import MODELS, byte_tokenizer, shake
from tokenizers.processors import TemplateProcessing

SIZES = {
    "hidden_size": 36,
    "intermediate_size": 53,
    "num_hidden_layers": 2,
    "num_attention_heads": 3,
}
BERT = {**SIZES, "hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
ENCODERS: dict[str, dict[str, Any]] = {
    "bert": {"model_type": "bert", **BERT, "max_position_embeddings": 48},
    # Its positions start past the padding token, whose id is 256.
    "roberta": {"model_type": "roberta", **BERT, "max_position_embeddings": 305},
    "xlm-roberta": {
        "model_type": "xlm-roberta",
        **BERT,
        "max_position_embeddings": 305,
        "type_vocab_size": 1,
        "hidden_act": "relu",
        "layer_norm_eps": 1e-3,
    },
    "distilbert": {
        "model_type": "distilbert",
        "dim": 36,
        "hidden_dim": 53,
        "n_layers": 2,
        "n_heads": 3,
        "dropout": 0.0,
        "attention_dropout": 0.0,
        "seq_classif_dropout": 0.0,
    },
    "modernbert": {
        "model_type": "modernbert",
        **SIZES,
        "num_hidden_layers": 3,
        "global_attn_every_n_layers": 2,
        "local_attention": 9,
        "classifier_pooling": "mean",
    },
    "embeddinggemma": {**MODELS["gemma3"], "use_bidirectional_attention": True},
    "qwen3": MODELS["qwen3"],
    "gpt2-classifier": {**MODELS["gpt2"], "resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0},
}
PAD, START, END = 256, 257, 258


def save_tokenizer(name: str, folder: Path) -> None:
    made = byte_tokenizer()
    made.add_special_tokens(["<pad>", "<s>", "</s>"])
    if name == "bert":
        made.post_processor = tokenizers.processors.BertProcessing(("</s>", END), ("<s>", START))
    elif name == "qwen3":  # as in Qwen3-Embedding, it ends a text with its padding token
        made.post_processor = TemplateProcessing("$A <pad>", "$A $B <pad>", [("<pad>", PAD)])
    elif name != "gpt2-classifier":
        made.post_processor = tokenizers.processors.RobertaProcessing(
            ("</s>", END), ("<s>", START), add_prefix_space=False
        )
    inputs = ["input_ids", "attention_mask"] + ["token_type_ids"] * (name == "bert")
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=made, pad_token="<pad>", model_max_length=40, model_input_names=inputs
    ).save_pretrained(folder)


def save_encoder(name: str, folder: Path, auto: Any, **settings: Any) -> Path:
    """`auto` is the class in transformers that gives it a head."""
    torch.manual_seed(1)
    config = transformers.AutoConfig.for_model(
        **{"pad_token_id": PAD, **copy.deepcopy(ENCODERS[name]), **settings},
        vocab_size=259,
        bos_token_id=None,
        eos_token_id=None,
    )
    model = auto.from_config(config)
    shake(list(model.parameters()))
    model.save_pretrained(folder)
    save_tokenizer(name, folder)
    return folder


def make_texts(count: int, seed: int) -> list[str]:
    """Of 1 to 55 bytes, so that some are cut."""
    rng = random.Random(seed)
    return ["".join(rng.choices("abcdefghij", k=rng.randint(1, 55))) for _ in range(count)]
