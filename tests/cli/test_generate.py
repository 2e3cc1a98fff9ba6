"""`generate`, `chat` and `tokenize`."""

import os
import pty
import subprocess
from pathlib import Path

import pytest
from harness import (
    END,
    PAIRS,
    TURN,
    command,
    on_terminal,
    refusal,
    result,
    run,
    skip_under_wine,
    write_json,
    write_lines,
)

SKIP = -100


def test_a_prompt_is_continued_to_the_end_token(device, taught):
    found = result(f"generate --model {taught} --prompt grass: --temperature 0")
    assert found["text"] == "green"
    assert found["ids"] == [*b"green", END]
    assert found["finish"] == "stop_token"
    assert found["tokens_per_second"] > 0


def test_text_is_streamed_and_a_terminal_sees_the_prompt_too(taught):
    line = f"generate --model {taught} --prompt snow: --temperature 0"
    assert run(line).stdout == "white\n"
    assert on_terminal(line).startswith("snow:white\r\n")
    assert run(f"{line} --max-tokens 2").stdout == "wh\n"


def test_draws_follow_the_flags():
    def ids(flags):
        return result(f"generate --model model --prompt a --max-tokens 12 {flags}")["ids"]

    assert ids("--seed 1") == ids("--seed 1") != ids("--seed 2")
    assert ids("--temperature 0") == ids("--top-k 1") == ids("--top-p 1e-6") != ids("")


def test_the_models_settings_are_the_defaults_and_flags_win():
    def ids(flags=""):
        return result(f"generate --model model --prompt a --max-tokens 20 {flags}")["ids"]

    def chat(flags=""):
        return run(f"chat --model model --max-tokens 20 {flags}", stdin="a\n").stdout

    own = "--temperature 0.2 --top-k 50 --top-p 0.9 --min-p 0.3 --repetition-penalty 1.5"
    usual, greedy, want, answer = ids(), ids("--temperature 0"), ids(own), chat(own)
    few = ids("--top-k 3")
    assert ids("--min-p 1") == greedy != ids("--temperature 0 --repetition-penalty 9")
    assert answer != chat()

    settings = {"temperature": 0.2, "top_p": 0.9, "min_p": 0.3, "repetition_penalty": 1.5}
    write_json("model/generation_config.json", {"do_sample": True, **settings})
    assert (ids(), chat()) == (want, answer)
    assert ids("--temperature 0.7 --top-k 0 --top-p 1 --min-p 0 --repetition-penalty 1") == usual
    write_json("model/generation_config.json", {"do_sample": False})
    assert (ids(), ids("--top-k 3")) == (greedy, few)
    write_json("model/generation_config.json", {"eos_token_id": END})
    assert ids() == usual


def test_settings_that_cannot_be_applied_are_named():
    line = "generate --model model --prompt a --max-tokens 1"
    write_json("model/generation_config.json", {"num_beams": 1, "no_repeat_ngram_size": 3})
    said = run(line).stderr
    assert "no_repeat_ngram_size" in said
    assert "num_beams" not in said
    write_json("model/generation_config.json", {"top_p": "high"})
    assert "generation_config.json: top_p must be a number" in refusal(line)


def test_the_models_positions_bound_a_generation():
    found = result("generate --model model --temperature 0 --prompt", "a" * 90)
    assert found["finish"] == "max_length"
    assert len(found["ids"]) <= 7
    assert "96 positions" in refusal("generate --model model --prompt", "a" * 96)


def test_control_characters_stay_off_the_terminal():
    write_lines("escape.jsonl", [{"prompt": "go", "completion": "\x1b[2J\a"}])
    assert r"go[[\x1b[2J\x07<|end|>]]" in run("tokenize --model model --data escape.jsonl").stdout
    run("train --model model --data escape.jsonl --steps 60 --lr 1e-2 --out out")
    line = "generate --model out --prompt go --temperature 0"
    assert run(line).stdout == "\\x1b[2J\\x07\n"
    assert result(line)["text"] == "\x1b[2J\a"


def test_a_prompt_can_be_a_chat(taught):
    assert run(f"generate --model {taught} --chat --prompt sky: --temperature 0").stdout == "BLUE\n"
    too_long = f"generate --model {taught} --chat --prompt sky: --system"
    assert "no room" in refusal(too_long, "x" * 80)


def test_chat_answers_each_line(taught):
    lines = f"sky:\n\n/reset\n{'x' * 200}\ncoal:\n/exit\nsnow:\n"
    done = run(f"chat --model {taught} --temperature 0", stdin=lines)
    assert done.stdout == "BLUE\nBLACK\n"
    assert "too long" in done.stderr


# As in the harmony format, each channel is a turn, and only the last answer keeps its reasoning.
CHANNELS = """
{%- for m in messages %}
  {%- if m.role == 'user' %}<|turn|>u<|is|>{{ m.content }}<|stop|>
  {%- else %}
    {%- if m.thinking and loop.last %}<|turn|>a<|on|>why<|is|>{{ m.thinking }}<|stop|>{% endif -%}
    <|turn|>a<|on|>say<|is|>{{ m.content }}{{ '<|end|>' if loop.last else '<|stop|>' }}
  {%- endif %}
{%- endfor %}
{%- if add_generation_prompt %}<|turn|>a{% endif %}"""


def test_reasoning_in_a_turn_of_its_own_is_shown_between_tags():
    Path("channels.jinja").write_text(CHANNELS)
    said = [("user", "sky:"), ("assistant", "<think>air</think>BLUE")]
    said += [("user", "coal:"), ("assistant", "BLACK")]
    write_lines("chat.jsonl", [{"messages": [{"role": r, "content": c} for r, c in said]}])
    flags = "--model model --data chat.jsonl --chat-template channels.jinja --add-tokens"
    tokens = "<|on|>,<|is|>,<|stop|>"
    run(f"train --out mine --steps 100 --lr 1e-2 --threads 1 {flags}", tokens)
    done = run("chat --model mine --temperature 0", stdin="sky:\ncoal:\n")
    assert done.stdout == "<think>air</think>BLUE\nBLACK\n"
    line = "generate --model mine --chat --prompt sky: --temperature 0"
    assert bytes(token for token in result(line)["ids"] if token < 256) == b"whyairasayBLUE"
    assert result(f"{line} --max-tokens 3")["text"] == "<|on|>wh"


def test_chat_forgets_the_oldest_turns(taught):
    done = run(f"chat --model {taught} --temperature 0 --max-length 40", stdin="sky:\nsnow:\n")
    assert done.stdout == "BLUE\nWHITE\n"
    assert "forgetting" in done.stderr


def test_a_broken_character_at_a_terminal_does_not_end_a_chat(taught):
    skip_under_wine("its console does not pass these bytes on")
    ours, theirs = pty.openpty()
    os.write(ours, b"sk\xc3\nsky:\n/exit\n")
    line = command(f"chat --model {taught} --temperature 0")
    done = subprocess.run(line, stdin=theirs, capture_output=True, text=True, timeout=300)
    os.close(ours)
    os.close(theirs)
    assert "not UTF-8" in done.stderr
    assert (done.returncode, done.stdout) == (0, "BLUE\n")


def test_a_model_trained_on_plain_pairs_is_asked_in_that_form():
    run("train --model model --data pairs.jsonl --steps 150 --lr 1e-2 --out plain")
    done = run("chat --model plain --temperature 0", stdin="sky:\nsnow:\n")
    assert done.stdout == "blue\nwhite\n"
    assert "plain prompts" in done.stderr
    line = "generate --model plain --chat --prompt coal: --temperature 0 --max-tokens 8"
    done = run(line)
    assert done.stdout == "black\n"
    assert "plain prompts" in done.stderr
    assert "--system" in refusal(f"{line} --system Rhyme.")
    Path("own.jinja").write_text("grass:{{ messages[0].content[:0] }}")
    assert run(f"{line} --chat-template own.jinja").stdout == "green\n"


def test_chat_needs_a_template():
    write_json("model/tokenizer_config.json", {"eos_token": "<|end|>"})
    assert "--chat-template" in refusal("chat --model model")


def test_only_completions_are_trained_on():
    assert result("tokenize --model model --data pairs.jsonl") == [
        {
            "input_ids": [*(prompt + completion).encode(), END],
            "labels": [SKIP] * len(prompt) + [*completion.encode(), END],
        }
        for prompt, completion in PAIRS
    ]
    shown = run("tokenize --model model --data pairs.jsonl --limit 1").stdout
    assert shown == "--- example 1: 9 tokens, 5 trained on\nsky:[[blue<|end|>]]\n"


def test_plain_text_is_cut_into_pieces():
    Path("short.txt").write_text("abcdefghij")
    pieces = result("tokenize --model model --data short.txt --max-length 4")
    assert [piece["input_ids"][:4] for piece in pieces[:2]] == [[*b"abcd"], [*b"efgh"]]


def test_ids_need_no_tokenizer():
    Path("model/tokenizer.json").unlink()
    record = {"input_ids": [5, 6, 7], "labels": [SKIP, SKIP, 7]}
    write_lines("ids.jsonl", [record])
    assert result("tokenize --model model --data ids.jsonl") == [record]
    assert "5, 6 [[7]]" in run("tokenize --model model --data ids.jsonl").stdout
    assert "--tokenizer" in refusal("generate --model model --prompt a")


def test_fresh_weights_take_bytes_or_a_tokenizer():
    write_lines("turn.jsonl", [{"text": "a<|turn|>"}])
    line = "tokenize --model fresh/config.json --data turn.jsonl"
    assert result(line)[0]["input_ids"] == [*b"a<|turn|>", END]
    assert result(f"{line} --tokenizer model")[0]["input_ids"] == [*b"a", TURN, END]


@pytest.mark.parametrize(
    ("flags", "shown"),
    [
        ("--text-field a", "s[[ea<|end|>]]"),
        ("--prompt-field q --completion-field a", "where[[sea<|end|>]]"),
        (
            "--prompt-field q --completion-field a --chat --system brief",
            "<|turn|>system\nbrief<|end|><|turn|>user\nwhere<|end|>"
            "<|turn|>assistant\n[[sea<|end|>]]",
        ),
        (
            "--prompt-field q --completion-field a --chat --chat-template short.jinja",
            "u:where<|end|>a:[[sea<|end|>]]",
        ),
    ],
)
def test_other_columns_can_be_named(flags, shown):
    Path("table.csv").write_text("q,a\nwhere,sea\n")
    Path("short.jinja").write_text(
        "{% for m in messages %}{{ m.role[0] }}:{{ m.content }}<|end|>{% endfor %}"
        "{% if add_generation_prompt %}a:{% endif %}"
    )
    assert run(f"tokenize --model model --data table.csv {flags}").stdout.endswith(f"\n{shown}\n")


def test_one_message_a_row():
    Path("desk.csv").write_text("ticket,who,said\n1,client,help\n1,agent,sure\n")
    done = run(
        "tokenize --model model --data desk.csv --conversation-field ticket --role-field who"
        " --content-field said --assistant-role agent"
    )
    assert "user\nhelp<|end|><|turn|>assistant\n[[sure<|end|>]]" in done.stdout


def test_the_assistant_may_have_another_name_in_whole_conversations():
    Path("odd.jsonl").write_text(
        '{"messages": [{"role": "user", "content": "hi"}, {"role": "wizard", "content": "ho"}]}'
    )
    done = run("tokenize --model model --data odd.jsonl --assistant-role wizard")
    assert "assistant\n[[ho<|end|>]]" in done.stdout
