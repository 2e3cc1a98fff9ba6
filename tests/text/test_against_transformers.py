"""Ids, text and labels against the tokenizers library and transformers.

Most families' tokenizers need a licence to download, so each is trained here with its family's
stages. The real ones that need none are used too.
"""

import json
import random
from functools import cache
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download
from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    processors,
    trainers,
)
from tokenizers import pre_tokenizers as pre
from transformers import AutoTokenizer, PreTrainedTokenizerFast, Qwen3_5Tokenizer
from transformers.utils.chat_template_utils import _compile_jinja_template

HERE = Path(__file__).parent
FILES = ["tokenizer.json", "tokenizer_config.json"]
CONTROLS = ["<unk>", "<s>", "</s>", "<|turn|>", "<|done|>"]
SAMPLE = (
    "the The THE of and in a is it's I'LL we've don't 'S 'ſ tokenizer tokens 0 7 42 12345 1,000.5 "
    "٣٤ ²½ Ⅷ café cafe\u0301 Å \u212b ﬁn ǆ ß İ привет мир 你好 世界。 日本語のテキスト 한국어 "
    "\u1112\u1161\u11ab สวัสดี हिन्दी مرحبا 😀 👩\u200d🔧 🇩🇪 𝒜 ... !? -- () {} => _x_ ▁ ▁▁a <0x41>"
)
WORDS = SAMPLE.split(" ")
SPACES = [" "] * 12 + ["", "", "  ", "     ", "\n", "\n\n", " \n ", "\t"]
ODDITIES = [
    *"\r\0\v\x1c\x7f\x85\xa0\xad\u180e\u2003\u2028\u200b\u3000\ufeff\u0301\U0010ffff",
    "\r\n",
]
ADDED = [
    "<s>",
    "</s>",
    "<|turn|>",
    "<|tur",
    "<|endoftext|>",
    "<mask>",
    "<r>",
    "word",
    "ﬁne",
    "fine",
]


def prose(rng, words, extras=()):
    pool = WORDS + list(extras)
    return "".join(rng.choice(SPACES) + rng.choice(pool) for _ in range(words)) + rng.choice(SPACES)


def by_words(digits, behavior="isolated", invert=False):
    pattern = (
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|"
        + digits
        + r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )
    return pre.Sequence(
        [pre.Split(Regex(pattern), behavior, invert), pre.ByteLevel(False, use_regex=False)]
    )


def by_cased_words(ending, digits, behavior="isolated", invert=False):
    upper, lower = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
    words = [r"[^\r\n\p{L}\p{N}]?" + upper + a + lower + b + ending for a, b in ("*+", "+*")]
    rest = r" ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    step = pre.Split(Regex("|".join([*words, digits, rest])), behavior, invert)
    return pre.Sequence([step, pre.ByteLevel(False, use_regex=False)])


def split(behavior, invert=False):
    steps = [pre.Split(Regex(r"\s|[^\S\d]x|\p{P}"), behavior, invert), pre.Digits()]
    return pre.Sequence([*steps, pre.ByteLevel(False, use_regex=False)])


UNDERLINE = normalizers.Replace(" ", "▁")
# The normalizer, the pre-tokenizer, and what else is so.
FORMS = {
    "gpt2": (None, pre.ByteLevel(False), "bytes"),
    "prefix-space": (normalizers.NFKC(), pre.ByteLevel(True), "bytes"),
    "smollm2": (None, pre.Sequence([pre.Digits(True), pre.ByteLevel(False)]), "bytes"),
    "llama3": (None, by_words(r"\p{N}{1,3}"), "bytes start whole-words"),
    "qwen": (normalizers.NFC(), by_words(r"\p{N}"), "bytes"),
    "qwen3_5": (normalizers.NFC(), Qwen3_5Tokenizer().backend_tokenizer.pre_tokenizer, "bytes"),
    "granite": (None, by_words(r"\p{N}{1,3}", "removed", invert=True), "bytes"),
    "tekken": (None, by_cased_words("", r"\p{N}"), "bytes start whole-words"),
    "phi4": (
        None,
        by_cased_words("(?i:'s|'t|'re|'ve|'m|'ll|'d)?", r"\p{N}{1,3}", "removed", True),
        "bytes",
    ),
    "gpt_oss": (
        None,
        by_cased_words("(?i:'s|'t|'re|'ve|'m|'ll|'d)?", r"\p{N}{1,3}"),
        "bytes looks-up",
    ),
    "llama2": (normalizers.Sequence([normalizers.Prepend("▁"), UNDERLINE]), None, "start strip"),
    "mistral": (None, pre.Metaspace(prepend_scheme="first", split=False), "start strip"),
    "gemma3": (UNDERLINE, pre.Split(" ", "merged_with_previous"), "start"),
    "metaspace": (normalizers.NFD(), pre.Metaspace(prepend_scheme="always"), "strip unknown"),
    "removed": (normalizers.NFKD(), split("removed"), "bytes"),
    "with-previous": (None, split("merged_with_previous"), "bytes"),
    "with-next": (None, split("merged_with_next", invert=True), "bytes"),
    "contiguous": (None, split("contiguous"), "bytes"),
}
FAMILIES = ["gpt2", "smollm2", "llama3", "qwen", "llama2", "mistral", "gemma3"]
GRANITE = "ibm-granite/granite-4.0-350m"
REAL = ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct", GRANITE]


@cache
def trained(form):
    normalizer, splitter, traits = FORMS[form]
    in_bytes = "bytes" in traits
    learner = Tokenizer(models.BPE())
    learner.normalizer = normalizer
    learner.pre_tokenizer = splitter if in_bytes else pre.Metaspace()
    alphabet = pre.ByteLevel.alphabet() if in_bytes else list("abcdefghijklmnopqrstuvwxyz\0")
    fallbacks = [] if in_bytes or "unknown" in traits else [f"<0x{i:02X}>" for i in range(256)]
    trainer = trainers.BpeTrainer(
        vocab_size=900,
        initial_alphabet=alphabet,
        special_tokens=CONTROLS + fallbacks,
        show_progress=False,
    )
    learner.train_from_iterator([prose(random.Random(1), 3000)], trainer)
    model = json.loads(learner.to_str())["model"]
    merges = [tuple(pair) for pair in model["merges"]]
    if "whole-words" in traits:  # leaves tokens that only looking a word up can reach
        merges = merges[::2]
    options = {} if in_bytes else {"unk_token": "<unk>", "fuse_unk": True, "byte_fallback": True}
    result = Tokenizer(
        models.BPE(
            model["vocab"],
            merges,
            ignore_merges="whole-words" in traits or "looks-up" in traits,
            **options,
        )
    )
    result.normalizer, result.pre_tokenizer = normalizer, splitter
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    steps += [decoders.Strip(" ", 1)] * ("strip" in traits)
    result.decoder = decoders.ByteLevel() if in_bytes else decoders.Sequence(steps)
    if "start" in traits:
        start = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
        result.post_processor = processors.Sequence([processors.ByteLevel(), start])
    result.add_special_tokens([*CONTROLS, AddedToken("<mask>", lstrip=True, normalized=False)])
    result.add_tokens(
        [
            AddedToken("<r>", rstrip=True, normalized=False),
            AddedToken("word", single_word=True, normalized=False),
            AddedToken("ﬁne", normalized=True),
        ]
    )
    return result.to_str()


def folder_of(name, tmp_path):
    if name in FORMS:
        folder = tmp_path / "tokenizer"
        folder.mkdir()
        (folder / "tokenizer.json").write_text(trained(name), "utf-8")
        config = {"bos_token": "<s>", "eos_token": "</s>"}
        (folder / "tokenizer_config.json").write_text(json.dumps(config))
        return folder
    files = FILES + ["chat_template.jinja"] * (name == GRANITE)
    try:
        from_hub = [hf_hub_download(name, file) for file in files]
    except OSError as error:
        pytest.skip(f"cannot download {name}: {error}")
    return Path(from_hub[0]).parent


def reference(folder):
    return Tokenizer.from_file(str(folder / "tokenizer.json"))


@pytest.mark.parametrize("name", [*FORMS, *REAL])
def test_ids_and_text(name, check, tmp_path):
    folder = folder_of(name, tmp_path)
    library, rng = reference(folder), random.Random(2)
    texts = ["", " ", "a" * 9001, " " * 9000 + "x", "\n" * 300, "1" * 301, "the" * 9999]
    texts += ["".join(rng.choices(letters, k=20000)) for letters in ("acgt", "the", "tо好ಠ\x04")]
    texts += [prose(rng, rng.randrange(12), ODDITIES * 2 + ADDED * 2) for _ in range(1200)]
    cases = [{"load": str(folder)}]
    for text in texts:
        bare, literal = rng.choices([False, True], k=2)
        library.encode_special_tokens = literal
        ids = library.encode(text, add_special_tokens=not bare).ids
        case = {"encode": text, "bare": bare, "literal": literal, "ids": ids}
        if library.token_to_id("ﬁne") not in ids:  # the library decodes it in its normalized form
            case["text"] = library.decode(ids, skip_special_tokens=False)
        cases.append(case)
    check(cases)


@pytest.mark.parametrize("name", [*FAMILIES, "prefix-space", "metaspace", *REAL])
def test_plain_text_has_the_ids_of_the_whole(name, check, tmp_path):
    folder = folder_of(name, tmp_path)
    rng = random.Random(3)
    text = prose(rng, 40000, ADDED) + "你好世界。" * 9000 + "the" * 30000 + " 1234" * 9
    (tmp_path / "text.txt").write_text(text, "utf-8")
    ids = reference(folder).encode(text).ids
    pieces = [ids[at : at + 2048] for at in range(0, len(ids) - 1, 2048)]
    check([{"load": str(folder)}, {"file": str(tmp_path / "text.txt"), "ids": pieces}])


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
def test_the_jinja_cases_are_what_jinja_gives():
    for case in json.loads((HERE / "jinja_cases.json").read_text("utf-8"))["cases"]:
        if "jinja" in case:
            continue
        try:
            text = _compile_jinja_template(case["template"]).render(**case.get("with", {}))
        except Exception:
            text = None
        assert text == case.get("text"), case["template"]


def chats(rng, count):
    for _ in range(count):
        roles = ["system"] * rng.randrange(2) + ["user", "assistant"] * rng.randrange(1, 4)
        yield [
            {"role": role, "content": f"{rng.choice('a~')} {prose(rng, 6, ['{{ x }}'])} z"}
            for role in roles
        ]


def keeps_its_prompts(messages, tokenizer):
    """A chat in which a token spans the end of a prompt is split there, which other tests check."""
    whole = tokenizer.apply_chat_template(messages, return_dict=False)
    prompts = [
        tokenizer.apply_chat_template(
            messages[:turn], add_generation_prompt=True, return_dict=False
        )
        for turn, message in enumerate(messages)
        if message["role"] == "assistant"
    ]
    return all(whole[: len(prompt)] == prompt for prompt in prompts)


def labels_by_offsets(library, messages, tokenizer, end):
    """Trains the tokens that overlap what follows each prompt, up to and with the turn's end."""
    text = tokenizer.apply_chat_template(messages, tokenize=False)
    spans = []
    for turn in range(len(messages)):
        if messages[turn]["role"] == "assistant":
            prompt = tokenizer.apply_chat_template(
                messages[:turn], tokenize=False, add_generation_prompt=True
            )
            spans.append((len(prompt), text.index(end, len(prompt)) + len(end)))
    encoding = library.encode(text, add_special_tokens=False)
    return [
        token if any(first < stop and start < last for start, stop in spans) else -100
        for token, (first, last) in zip(encoding.ids, encoding.offsets, strict=True)
    ]


@pytest.mark.parametrize(
    ("name", "template", "end"),
    [
        ("llama3", "headers", "<|done|>"),
        ("gemma3", "headers", "<|done|>"),
        ("llama2", "brackets", "</s>"),
        ("mistral", "brackets", "</s>"),
        ("qwen", "headers", "<|done|>"),
        (GRANITE, None, "<|end_of_text|>"),
        (REAL[1], None, "<|im_end|>"),
    ],
)
def test_chats(name, template, end, check, tmp_path):
    folder = folder_of(name, tmp_path)
    library, tokenizer = reference(folder), PreTrainedTokenizerFast.from_pretrained(folder)
    library.post_processor = None  # which would trim the offsets
    load = {"load": str(folder), "ends": [tokenizer.eos_token_id, library.token_to_id(end)]}
    if template:
        load["chat_template"] = str(HERE / "templates" / f"{template}.jinja")
        tokenizer.chat_template = Path(load["chat_template"]).read_text("utf-8")
    cases, records = [load], list(chats(random.Random(4), 60))
    for messages in records:
        ids = tokenizer.apply_chat_template(
            messages[:-1], add_generation_prompt=True, return_dict=False
        )
        cases.append({"chat": messages[:-1], "prompting": True, "ids": ids})
    records = [messages for messages in records if keeps_its_prompts(messages, tokenizer)]
    assert len(records) >= 10
    path = tmp_path / "chats.jsonl"
    path.write_text("".join(json.dumps({"messages": messages}) + "\n" for messages in records))
    cases.append(
        {
            "file": str(path),
            "ids": [tokenizer.apply_chat_template(chat, return_dict=False) for chat in records],
            "labels": [labels_by_offsets(library, chat, tokenizer, end) for chat in records],
        }
    )
    check(cases)


@pytest.mark.parametrize("name", [None, "llama2", "llama3", *REAL])
def test_transformers_loads_what_is_saved(name, check, tmp_path):
    out = tmp_path / "out"
    out.mkdir()
    (out / "config.json").write_text('{"model_type": "llama"}')
    template = HERE / "templates" / "reasoning.jinja"
    load = {"load": name and str(folder_of(name, tmp_path)), "chat_template": str(template)}
    check([{**load, "save": str(out)}])
    tokenizer = AutoTokenizer.from_pretrained(out)
    assert tokenizer.chat_template == template.read_text("utf-8")
    assert set(tokenizer("a")) == {"input_ids", "attention_mask"}
    done = tokenizer.get_vocab().get("<|done|>", -1)
    rng = random.Random(5)
    texts = [prose(rng, 20, ADDED) for _ in range(50)]
    cases = [{"encode": text, "ids": tokenizer(text).input_ids} for text in texts]
    ends = {"ends": [tokenizer.eos_token_id, done]}
    check([{**load, **ends}, *cases, {"load": str(out), **ends}, *cases])


@pytest.mark.parametrize("family", ["llama", "mistral", "qwen2", "qwen3", "gemma3_text", "gpt2"])
@pytest.mark.parametrize("name", [None, "llama2", "smollm2", "qwen"])
def test_any_family_loads_any_tokenizer_with_its_added_tokens(family, name, check, tmp_path):
    out = tmp_path / "out"
    out.mkdir()
    (out / "config.json").write_text(json.dumps({"model_type": family}))
    folder = name and folder_of(name, tmp_path)
    load = {"load": name and str(folder), "add_tokens": "<think>,<r>,</think>"}
    check([{**load, "save": str(out)}])
    tokenizer = AutoTokenizer.from_pretrained(out)
    config = json.loads((out / "tokenizer_config.json").read_text("utf-8"))
    assert ("trust_remote_code" in config) == (family == "qwen2" and name != "qwen")
    if folder:
        original = PreTrainedTokenizerFast.from_pretrained(folder)
        original.add_tokens(["<think>", "</think>"], special_tokens=True)
        assert tokenizer.get_vocab() == original.get_vocab()
    rng = random.Random(6)
    texts = [prose(rng, 20, [*ADDED, "<think>", "</think>"]) for _ in range(50)]
    cases = [{"encode": text, "ids": tokenizer(text).input_ids} for text in texts]
    check([load, *cases, {"load": str(out)}, *cases])


def test_named_templates_go_both_ways(check, tmp_path):
    tokenizer = PreTrainedTokenizerFast.from_pretrained(folder_of("gpt2", tmp_path))
    tokenizer.chat_template = {"default": "plain", "tool_use": "tools", "rag": "documents"}
    tokenizer.save_pretrained(tmp_path / "theirs")
    (tmp_path / "ours").mkdir()
    chat, tools = [{"role": "user", "content": "a"}], [{"name": "f"}]
    check(
        [
            {"load": str(tmp_path / "theirs"), "save": str(tmp_path / "ours")},
            {"chat": chat, "tools": tools, "text": "tools", "ids": tokenizer("tools").input_ids},
            {"chat": chat, "text": "plain", "ids": tokenizer("plain").input_ids},
        ]
    )
    assert AutoTokenizer.from_pretrained(tmp_path / "ours").chat_template == tokenizer.chat_template
