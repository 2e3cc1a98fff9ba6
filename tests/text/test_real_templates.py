"""Every chat template that TRL and llama-cpp-python ship, against transformers.

Each answer must be trained after the prompt that apply_chat_template builds for it, or the chat
must be refused for a reason that is checked here. `scripts/setup.sh parity` fetches the templates.
"""

import itertools
import json
import os
import re
from pathlib import Path

import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
TEMPLATES = sorted((CACHE / "ingot" / "templates").glob("*/*.jinja"))
IGNORED = -100

# Every text in a chat is a word of this form, so that it can be followed through a template.
WORD = re.compile(r"Zq[A-Za-z]+\d*")
PARTS_AS_TEXT = re.compile(r"""['"]type['"]: ['"]t(ext|hinking)['"]""")
SPECIAL = re.compile(
    r"<[|｜][^<>\s{}'\"]+>|<\w+\|>|\[/?[A-Z_]{3,}\]|</?think>|<(?:start|end)_of_\w+>|<SPECIAL_\d+>"
    r"|<seed:[be]os>|</assistant>|<sep>|\[e~\[|\]~b\]"
)


def says(role, content, **more):
    return {"role": role, "content": content, **more}


def calls(*places, **more):
    made = [
        {
            "id": f"call{place:05}",
            "type": "function",
            "function": {"name": "ZqTide", "arguments": {"port": f"ZqPort{place}", "days": 2}},
        }
        for place in places
    ]
    return says("assistant", "", tool_calls=made, **more)


def result(place):
    return says("tool", f"ZqResult{place}", tool_call_id=f"call{place:05}", name="ZqTide")


def exchanges(count, answer=lambda turn: {}):
    return [
        message
        for turn in range(count)
        for message in (
            says("user", f"ZqAsk{turn}"),
            {**says("assistant", f"ZqSay{turn}"), **answer(turn)},
        )
    ]


def thinking(turn):
    return {"reasoning_content": f"ZqWhy{turn}"}


FIELDS = {
    "port": {"type": "string", "description": "A port."},
    "days": {"type": "integer", "description": "How far ahead."},
}
SCHEMA = {"type": "object", "properties": FIELDS, "required": ["port"]}
TOOLS = [
    {
        "type": "function",
        "function": {"name": "ZqTide", "description": "Tides.", "parameters": SCHEMA},
    }
]
ASK, SAY = exchanges(1)
CHATS = {
    "plain": {"messages": exchanges(1)},
    "system": {"messages": [says("system", "ZqRule"), *exchanges(2)]},
    "many turns": {"messages": exchanges(12)},
    "tools": {
        "tools": TOOLS,
        "messages": [ASK, calls(1), result(1), calls(2), result(2), SAY, *exchanges(2)[2:]],
    },
    "unused tools": {"tools": TOOLS, "messages": exchanges(1)},
    "two calls": {"tools": TOOLS, "messages": [ASK, calls(1, 2), result(1), result(2), SAY]},
    "reasoning": {"messages": exchanges(2, thinking)},
    "inline reasoning": {
        "messages": exchanges(
            2, lambda turn: {"content": f"<think>\nZqWhy{turn}\n</think>\n\nZqSay{turn}"}
        )
    },
    "reasoning and tools": {
        "tools": TOOLS,
        "messages": [ASK, calls(1, **thinking(1)), result(1), {**SAY, **thinking(2)}],
    },
    "thinking on": {
        "messages": exchanges(2, thinking),
        "chat_template_kwargs": {"enable_thinking": True, "thinking": True},
    },
}


def tokenizer_for(source):
    """Bytes, the template's own tags, and one merge that can reach across the end of a prompt."""
    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    vocabulary = {token: place for place, token in enumerate([*letters, "ĊĊ"])}
    library = Tokenizer(models.BPE(vocabulary, [("Ċ", "Ċ")]))
    library.pre_tokenizer = pre_tokenizers.ByteLevel(False, use_regex=False)
    library.decoder = decoders.ByteLevel()
    library.add_special_tokens(sorted({"<s>", "</s>", *SPECIAL.findall(source)}))
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=library, bos_token="<s>", eos_token="</s>", chat_template=source
    )
    sample = Chat(tokenizer, CHATS["plain"]).render(exchanges(2), False)  # some build their tags
    tokenizer.add_tokens(SPECIAL.findall(sample or ""), special_tokens=True)
    return tokenizer


def reshape(message, key, parts, text_arguments, null_content):
    message = json.loads(json.dumps(message))
    reasoning = message.get("reasoning_content")
    if text_arguments:
        for call in message.get("tool_calls", []):
            call["function"]["arguments"] = json.dumps(call["function"]["arguments"])
    if null_content and "tool_calls" in message:
        message["content"] = None
    elif parts or (reasoning and key == "part"):
        message["content"] = [{"type": "text", "text": message["content"]}]
        if reasoning and key == "part":
            message["content"].insert(0, {"type": "thinking", "thinking": reasoning})
    if reasoning and key != "part":
        message[key] = reasoning
    return message


def forms(messages):
    """The chat as given, and then in each other form that some template wants."""
    keys = ["reasoning_content", "thinking", "reasoning", "thought", "tool_plan", "part"]
    seen = []
    for parts, key, text_arguments, null_content in itertools.product(
        [False, True], keys, [False, True], [False, True]
    ):
        form = [reshape(message, key, parts, text_arguments, null_content) for message in messages]
        if form not in seen:
            seen.append(form)
            yield form


def inline_reasoning_moved(messages):
    """As Ingot gives it to a template in which reasoning is a turn of its own."""
    parts = [re.fullmatch(r"<think>\n(.*)\n</think>\n\n(.*)", each["content"]) for each in messages]
    return [
        says("assistant", found[2], reasoning_content=found[1]) if found else each
        for each, found in zip(messages, parts, strict=True)
    ]


def words(value):
    return set(WORD.findall(json.dumps(value).replace("\\n", " ")))


class Chat:
    def __init__(self, tokenizer, record):
        self.tokenizer, self.record, self.messages = tokenizer, record, record["messages"]
        self.answers = [at for at, each in enumerate(self.messages) if each["role"] == "assistant"]

    def render(self, messages, prompting):
        """Gives None if the template refuses."""
        try:
            return self.tokenizer.apply_chat_template(
                messages,
                tools=self.record.get("tools"),
                add_generation_prompt=prompting,
                tokenize=False,
                **self.record.get("chat_template_kwargs", {}),
            )
        except Exception:
            return None

    def new_words(self, answer):
        """Those that the chat says since the answer before, and the tools that no call names."""
        start = max((at + 1 for at in self.answers if at < answer), default=0)
        said = [message["content"] for message in self.messages[start:answer]]
        tools = set() if start else words(self.record.get("tools")) - words(self.messages)
        return words(said) | tools

    def can_be_trained(self, form):
        for at in self.answers:
            prompt, whole = self.render(form[:at], True), self.render(form[: at + 1], False)
            if prompt is None or whole is None or PARTS_AS_TEXT.search(whole):
                return False
            thought = {word for word in words(form[at]) if word.startswith("ZqWhy")}
            if not self.new_words(at) <= words(prompt):
                return False
            if not words(form[at]) - thought <= words(whole):
                return False
            follows = whole.startswith(prompt) and thought <= words(whole[len(prompt) :])
            follows &= not prompt.rstrip().endswith("</think>")
            if thought and not follows and not prompt.rstrip().endswith("<think>"):
                return False
        return True

    def check_refusal(self, error):
        assert "chat template" in error
        assert not any(self.can_be_trained(form) for form in forms(self.messages)), error

    def has_prompts(self, form, prompts):
        library = self.tokenizer.backend_tokenizer
        for at, ids in zip(self.answers, prompts, strict=True):
            text = self.render(form[:at], True)
            if text is None or library.encode(text, add_special_tokens=False).ids != ids:
                return False
        return True

    def check_target(self, form, at, prompt, target):
        assert self.new_words(at) <= words(prompt)
        assert words(target) == words(self.messages[at]), target
        assert "IngotPlaceholder" not in target
        opened = prompt.rstrip().endswith("<think>")
        if opened or "<think>" in target:
            assert target.count("</think>") == 1, target
            assert target.count("<think>") == (not opened), target
        whole = self.render(form[: at + 1], False)
        if whole.startswith(prompt) and words(target) <= words(whole[len(prompt) :]) and not opened:
            rest = whole[len(prompt) :].replace("<think></think><think>", "<think>")
            body = target[: max(target.rfind(word) + len(word) for word in words(target))]
            assert rest.startswith(body), target

    def check_sequences(self, sequences):
        spans = []
        for ids, labels in sequences:
            start = 0
            for trained, run in itertools.groupby(labels, lambda label: label != IGNORED):
                end = start + len(list(run))
                if trained:
                    spans.append((ids[:start], ids[start:end]))
                start = end
        assert len(spans) == len(self.answers)
        prompts = [prompt for prompt, _ in spans]
        known = itertools.chain(forms(self.messages), forms(inline_reasoning_moved(self.messages)))
        form = next((form for form in known if self.has_prompts(form, prompts)), None)
        decode = self.tokenizer.backend_tokenizer.decode
        assert form, decode(prompts[-1], False)
        for at, (prompt, target) in zip(self.answers, spans, strict=True):
            self.check_target(form, at, decode(prompt, False), decode(target, False))
        # Where a control token stands between an answer and the next question, each ends in one.
        later = self.render([*form[: self.answers[-1] + 1], {**form[0], "role": "user"}], False)
        between = (later or "").rpartition(self.messages[-1]["content"][-6:])[2].partition("Zq")[0]
        if any(token in between for token in self.tokenizer.added_tokens_encoder):
            assert all(target[-1] in self.tokenizer.added_tokens_decoder for _, target in spans)
        # A chat is split only where a prompt does not continue the sequence before it.
        starts = sum(
            prompt[: len(before) + len(target)] != before + target
            for (before, target), (prompt, _) in itertools.pairwise(spans)
        )
        assert len(sequences) == 1 + starts


@pytest.mark.skipif(not TEMPLATES, reason="the templates are missing; run scripts/setup.sh parity")
@pytest.mark.parametrize("path", TEMPLATES or [None], ids=lambda path: path and path.stem)
def test_each_answer_follows_its_prompt(path, check, tmp_path):
    source = path.read_text("utf-8")
    tokenizer = tokenizer_for(source)
    tokenizer.save_pretrained(tmp_path / "tokenizer")
    cases = [{"load": str(tmp_path / "tokenizer")}]
    for name, record in CHATS.items():
        (tmp_path / f"{name}.jsonl").write_text(json.dumps(record))
        cases.append({"file": str(tmp_path / f"{name}.jsonl"), "report": str(tmp_path / name)})
    check(cases)
    for name, record in CHATS.items():
        report, chat = json.loads((tmp_path / name).read_text("utf-8")), Chat(tokenizer, record)
        try:
            if "error" in report:
                chat.check_refusal(report["error"])
            else:
                chat.check_sequences(report["sequences"])
        except AssertionError as error:
            raise AssertionError(f"in the chat '{name}'") from error
