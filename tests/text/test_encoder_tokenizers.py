"""WordPiece and Unigram against the tokenizers library, and vocab.txt against transformers."""

import json
import random
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download
from test_against_transformers import ODDITIES, prose
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as pre
from transformers import AutoTokenizer

EXTRAS = [
    "[SEP]",
    "[MASK]",
    "[sep]",
    "<mask>",
    "</s>",
    "$5^2",
    "\ufffd",
    "\ue000",
    "Ａ\u0301",
    "㍿",
]
CONTROLS = ["[UNK]", "[CLS]", "[SEP]", "[MASK]"]
REAL = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "google-bert/bert-base-cased",
    "FacebookAI/xlm-roberta-base",
]


def wordpiece():
    result = Tokenizer(models.WordPiece(unk_token="[UNK]", max_input_chars_per_word=9))
    result.normalizer = normalizers.BertNormalizer(strip_accents=False)
    result.pre_tokenizer = pre.BertPreTokenizer()
    result.decoder = decoders.WordPiece()
    options = {"vocab_size": 300, "special_tokens": CONTROLS, "show_progress": False}
    result.train_from_iterator(
        [prose(random.Random(1), 3000)], trainers.WordPieceTrainer(**options)
    )
    result.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    return result


def unigram(byte_fallback=False):
    rng = random.Random(1)
    text = prose(rng, 300).lower().replace(" ", "▁")
    pieces = {text[at : at + rng.randint(1, 5)] for at in rng.sample(range(len(text)), 500)}
    pieces |= {f"<0x{i:02X}>" for i in range(0xF0 * byte_fallback)}
    scored = [(piece, rng.uniform(-12, -2)) for piece in CONTROLS + sorted(pieces)]
    result = Tokenizer(models.Unigram(scored, 0, byte_fallback))
    steps = [normalizers.NFKD(), normalizers.StripAccents(), normalizers.Lowercase()]
    steps += [normalizers.Strip(left=byte_fallback), normalizers.Replace(Regex(" {2,}"), " ")]
    result.normalizer = normalizers.Sequence(steps)
    result.pre_tokenizer = pre.Metaspace(split=not byte_fallback)
    result.add_special_tokens(CONTROLS)
    return result


MADE = {"wordpiece": wordpiece, "unigram": unigram, "fallback": lambda: unigram(True)}


def download(name, file):
    try:
        return Path(hf_hub_download(name, file)).parent
    except OSError as error:
        pytest.skip(f"cannot download {name}: {error}")


def texts():
    rng = random.Random(2)
    fixed = ["", " ", "a" * 100, "a" * 101, "the" * 999, "\n" * 300]
    return fixed + [prose(rng, rng.randrange(12), ODDITIES + EXTRAS * 2) for _ in range(600)]


@pytest.mark.parametrize("name", [*MADE, *REAL])
def test_ids_and_text(name, check, tmp_path):
    if name in MADE:
        MADE[name]().save(str(tmp_path / "tokenizer.json"))
    folder = tmp_path if name in MADE else download(name, "tokenizer.json")
    library = Tokenizer.from_file(str(folder / "tokenizer.json"))
    library.no_padding()
    library.no_truncation()
    cases = [{"load": str(folder)}]
    for text in texts():
        ids = library.encode(text).ids
        cases.append({"encode": text, "ids": ids})
        if isinstance(library.model, models.WordPiece):
            cases[-1]["text"] = library.decode(ids, skip_special_tokens=False)
    check(cases)


@pytest.mark.parametrize(
    "config", [{}, {"do_lower_case": False, "strip_accents": True, "tokenize_chinese_chars": False}]
)
def test_a_vocab_txt_as_saved_on_windows(config, check, tmp_path):
    vocab = wordpiece().get_vocab()
    lines = [*sorted(vocab, key=vocab.get), "[PAD]"]
    (tmp_path / "vocab.txt").write_text("\n".join(lines) + "\n", "utf-8")
    config = {"tokenizer_class": "BertTokenizer", **config}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    library = AutoTokenizer.from_pretrained(tmp_path)
    cases = [{"encode": text, "ids": library(text)["input_ids"]} for text in texts()]
    (tmp_path / "vocab.txt").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    check([{"load": str(tmp_path)}, *cases])
