"""Records as other tools write them train what they say, or stop the run with the remedy."""

import csv
import json
from pathlib import Path

import pytest
from harness import CONFIG, refusal, result, run, skip_under_wine, write_json, write_lines

# Writes all that a chat may hold.
TEMPLATE = (
    "{% if tools %}<|turn|>tools {{ tools | tojson }}<|end|>{% endif %}"
    "{% if documents %}<|turn|>documents {{ documents | tojson }}<|end|>{% endif %}"
    "{% if mood %}<|turn|>mood {{ mood }}<|end|>{% endif %}"
    "{% for m in messages %}<|turn|>{{ m.role }} "
    "{% if m.reasoning_content %}({{ m.reasoning_content }}){% endif %}{{ m.content }}"
    "{% if m.tool_calls is defined %}{{ m.tool_calls | map(attribute='function') | list | tojson }}"
    "{% endif %}{% if m.aside %}/{{ m.aside }}{% endif %}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|turn|>assistant {% endif %}"
)
TOKENIZE = "tokenize --model model --chat-template all.jinja"


@pytest.fixture(autouse=True)
def _roomy_model(_samples):
    write_json("model/config.json", CONFIG | {"max_position_embeddings": 8192})
    Path("all.jinja").write_text(TEMPLATE)


def tokenized(*records, flags=""):
    write_lines("a.jsonl", records)
    return run(f"{TOKENIZE} --data a.jsonl {flags}")


def lines(done):
    """Each example, with < and > for the tokens around a turn."""
    text = done.stdout.replace("<|turn|>", "<").replace("<|end|>", ">")
    return [part.split("\n", 1)[1].strip() for part in text.split("--- example ")[1:]]


def shown(*records, flags=""):
    return "\n".join(lines(tokenized(*records, flags=flags)))


def refused(*records, flags=""):
    write_lines("a.jsonl", records)
    return refusal(f"{TOKENIZE} --data a.jsonl {flags}")


def user(content, **more):
    return {"role": "user", "content": content, **more}


def assistant(content, **more):
    return {"role": "assistant", "content": content, **more}


def chat(*messages, **more):
    return {"messages": list(messages), **more}


def sharegpt(*turns):
    return [{"from": speaker, "value": value} for speaker, value in turns]


ASKED = "<user Q><assistant [[A>]]"
PAIR = {"prompt": "Q", "completion": "A"}
CHAT = chat(user("Q"), assistant("A"))


@pytest.mark.parametrize(
    "record",
    [
        {"conversations": sharegpt(("human", "Q"), ("gpt", "A"))},
        {"conversation": [{"human": "Q", "assistant": "A"}]},
        {"prompt": [user("Q")], "completion": [assistant("A")]},
        {"prompt": [user("Q")], "completion": "A"},
        {"query": "Q", "response": "A"},
        {"INSTRUCTION": "Q", "RESPONSE": "A"},
        {"question": "Q", "answer": "A"},
        {"input": "Q", "output": "A"},
        {"article": "Q", "summary": "A"},
        {"prompt": "Q", "generation": "A"},
        {"message_1": "Q", "message_2": "A"},
        {"instruction": "", "input": "Q", "output": "A", "history": [], "images": []},
        chat(user([{"type": "text", "value": "Q"}]), assistant([{"type": "text", "content": "A"}])),
        chat(user("Q"), assistant("A", tool_calls=[], function_call=None), tools="[]"),
        chat(user("Q"), assistant(None, refusal="A")),
        CHAT | {"label": True, "weight": 1},
    ],
    ids=json.dumps,
)
def test_forms_of_one_exchange_read_alike(record):
    done = tokenized(record)
    assert lines(done) == [ASKED]
    assert "unused" not in done.stderr


def test_what_comes_with_a_question_joins_it():
    assert shown({"context": "C", "question": "Q", "answer": "A"}) == ASKED.replace("Q", "C\n\nQ")
    choosing = {"question": "Q", "choices": ["x", "y"], "solution": "A"}
    assert shown(choosing) == ASKED.replace("Q", "Q\n\n- x\n- y")
    orca = {"system_prompt": "S", "question": "Q", "response": "A"}
    assert shown(orca) == "<system S>" + ASKED


def test_history_comes_first_and_is_trained():
    earlier = {"system": "S", "history": [["H", "R"]]}
    wanted = "<system S><user H><assistant [[R>]]" + ASKED
    assert shown({"instruction": "Q", "output": "A"} | earlier) == wanted
    assert shown({"query": "Q", "response": "A"} | earlier) == wanted
    assert shown(PAIR | earlier, flags="--chat") == wanted


def test_a_base_model_is_offered_plain_text_for_questions():
    write_lines("a.jsonl", [{"question": "Q", "answer": "A"}])
    message = refusal("tokenize --model fresh/config.json --data a.jsonl")
    assert "--prompt-field question --completion-field answer" in message


def test_segments_are_trained_as_labelled():
    segments = [("<|turn|>a", False), ("b", True), ("c", False), ("d<|end|>", True)]
    record = {"segments": [{"text": text, "label": label} for text, label in segments]}
    assert shown(record) == "<a[[b]]c[[d>]]"


FUNCTION = {"name": "add", "parameters": {"type": "object"}}
TOOL = {"type": "function", "function": FUNCTION}
CALL = {"name": "add", "arguments": {"a": 1}}
TEXT_CALL = {"name": "add", "arguments": '{"a": 1}'}
RESULT = {"role": "tool", "content": '{"sum": 0.1}'}


def calling(*messages, **more):
    return chat(user("Q"), *messages, assistant("A"), **more)


@pytest.mark.parametrize(
    "record",
    [
        calling(
            {"role": "assistant", "tool_calls": [{"id": "c", "function": TEXT_CALL}]},
            RESULT | {"tool_call_id": "c", "name": "add"},
            tools=[TOOL],
        ),
        calling(
            assistant(None, function_call=TEXT_CALL),
            {"role": "function", "name": "add", "content": {"sum": 0.1}},
            functions=[FUNCTION],
        ),
        {
            "conversations": sharegpt(
                ("human", "Q"),
                ("function_call", json.dumps(CALL)),
                ("observation", RESULT["content"]),
                ("gpt", "A"),
            ),
            "tools": json.dumps([FUNCTION]),
        },
        calling(
            {"role": "tool_call", "content": f"<tool_call>{json.dumps(CALL)}</tool_call>"},
            RESULT | {"role": "tool_response"},
            tools=[json.dumps(TOOL)],
        ),
        calling(
            assistant([{"type": "tool_call", "value": json.dumps(CALL)}]),
            {"role": "tool", "content": [{"type": "text", "value": RESULT["content"]}]},
            tools=json.dumps([TOOL]),
        ),
        calling(
            assistant([{"type": "tool_use", "id": "c", "name": "add", "input": {"a": 1}}]),
            user([{"type": "tool_result", "tool_use_id": "c", "content": RESULT["content"]}]),
            tools=[{"name": "add", "input_schema": {"type": "object"}}],
        ),
    ],
    ids=["openai", "openai-functions", "sharegpt", "ms-swift", "parts", "anthropic"],
)
def test_forms_of_a_tool_call_read_alike(record):
    done = tokenized(record)
    assert lines(done) == [
        f"<tools {json.dumps([TOOL])}><user Q><assistant [[{json.dumps([CALL])}>]]"
        '<tool {"sum": 0.1}><assistant [[A>]]'
    ]
    assert "unused" not in done.stderr


@pytest.mark.parametrize("value", [[], ["x", "y"], [{"type": "city", "text": "Oslo"}], 2], ids=str)
def test_a_result_that_is_not_text_is_written_as_json(value):
    call = assistant("", function_call=CALL)
    assert f"<tool {json.dumps(value)}>" in shown(calling(call, RESULT | {"content": value}))


def test_calls_in_turns_of_their_own_join_the_answer_before_them():
    call = {"role": "tool_call", "content": json.dumps(CALL)}
    wanted = f"<user Q><assistant [[Wait.{json.dumps([CALL, CALL])}>]]"
    assert shown(chat(user("Q"), assistant("Wait."), call, call)) == wanted
    thought = call | {"content": f"<think>T</think>\n{json.dumps([CALL, CALL])}"}
    assert shown(chat(user("Q"), thought)) == wanted.replace("Wait.", "<think>T</think>")


@pytest.mark.parametrize(
    "record",
    [
        chat(user("Q"), assistant("A", thinking="T")),
        chat(user("Q"), assistant("A", reasoning="T", reasoning_content="T")),
        chat(user("Q"), assistant([{"type": "reasoning", "value": "T"}, {"text": "A"}])),
        chat(user("Q"), assistant([{"type": "thinking", "thinking": "T"}, "A"])),
        {"question": "Q", "reasoning": "T", "answer": "A"},
    ],
    ids=json.dumps,
)
def test_reasoning_reaches_the_template_unless_ignored(record):
    assert shown(record) == ASKED.replace("[[", "[[(T)")
    assert shown(record, flags="--ignore-keys reasoning_content") == ASKED


def test_documents_and_variables_reach_the_template():
    record = CHAT | {"documents": [{"text": "D"}, "E"], "chat_template_kwargs": {"mood": "glad"}}
    assert shown(record) == '<documents [{"text": "D"}, {"text": "E"}]><mood glad>' + ASKED


@pytest.mark.parametrize(
    "bad",
    [
        assistant("B", weight=0),
        assistant("B", loss_weight=0.0),
        assistant("B", loss_scale=0),
        assistant("B", loss=False),
        assistant("B", train=False),
        assistant("B", Training="False"),
        assistant("B", masked=True),
        assistant("B", label=False),
        assistant([{"type": "text", "text": "B", "train": False}]),
    ],
    ids=json.dumps,
)
def test_a_marked_turn_is_only_context(bad):
    good = assistant("A", masked=False, train=True, weight=None)
    record = chat(user("P", weight=0.0), bad, user("Q", train=False), good)
    assert shown(record) == "<user P><assistant B>" + ASKED


@pytest.mark.parametrize("mark", [{"label": False}, {"kto_tag": "false"}, {"weight": 0}], ids=str)
def test_a_record_marked_bad_is_left_out(mark):
    bad = [chat(user("Q"), assistant("B")) | mark, {"prompt": "Q", "completion": "B"} | mark]
    done = tokenized(*bad, CHAT)
    assert lines(done) == [ASKED]
    assert "2 records left out, marked as bad" in done.stderr
    assert "every record is marked" in refused(*bad)


def test_tables_have_marks_and_lists_too():
    with Path("a.csv").open("w", newline="") as file:
        rows = [
            ([user("Q")], [assistant(text)], good) for text, good in (("B", False), ("A", True))
        ]
        csv.writer(file).writerows(
            [("prompt", "completion", "label")] + [map(json.dumps, row) for row in rows]
        )
    assert lines(run(f"{TOKENIZE} --data a.csv")) == [ASKED]
    rows = ["user,P,,9", "assistant,B,0,9", "assistant,C,0,9", "user,Q,,9", "assistant,A,1,9"]
    Path("desk.csv").write_text("id,role,content,weight,hour\n" + "".join(f"1,{r}\n" for r in rows))
    done = run(f"{TOKENIZE} --data desk.csv --conversation-field id")
    assert lines(done) == ["<user P><assistant B\nC>" + ASKED]
    assert "unused keys: hour\n" in done.stderr


def test_masks_of_ids_all_apply():
    record = {
        "input_ids": [1, 2, 3, 4, 5, 6],
        "labels": [1, 2, 3, -100, 5, 6],
        "completion_mask": [0, 0, 1, 1, 1, 1],
        "assistant_masks": [True, True, True, True, False, True],
    }
    write_lines("a.jsonl", [record, {"input_ids": [1, 2, 3], "completion_mask": [0, 0, 1]}])
    assert [e["labels"] for e in result(f"{TOKENIZE} --data a.jsonl")] == [
        [-100, -100, 3, -100, -100, 6],
        [-100, -100, 3],
    ]


@pytest.mark.parametrize(
    "packing",
    [
        {"seq_lengths": [2, 3]},
        {"position_ids": [0, 1, 0, 1, 2]},
        {"attention_mask": [1, 1, 2, 2, 2]},
    ],
    ids=str,
)
def test_packed_ids_are_the_sequences_of_one_example(packing):
    done = tokenized({"input_ids": list(b"abcde")} | packing)
    assert "1 example in 2 sequences" in done.stderr
    assert "--- example 1, sequence 2 of 2: 3 tokens" in done.stdout
    listed = result(f"{TOKENIZE} --data a.jsonl")
    assert [(e["example"], bytes(e["input_ids"])) for e in listed] == [(1, b"ab"), (1, b"cde")]


PARTLY = [{"text": "A", "train": True}, {"text": "B", "train": False}]


@pytest.mark.parametrize(
    ("record", "words", "keys"),
    [
        (CHAT | {"chosen": assistant("C"), "rejected": assistant("R")}, "pairs", "chosen,rejected"),
        (CHAT | {"rejected_response": "R"}, "preference pairs", "rejected_response"),
        (PAIR | {"reward": -1}, "how good an answer is", "reward"),
        ({"text": "T", "label": "spam"}, "--completion-field", "label"),
        ({"text": "T", "label": False}, "a class", "label"),
        ({"text": "T", "Gold Label": 2}, "a class", '"Gold Label"'),
        ({"text": "T", "answer": "A"}, "looks like a prompt or an answer", "answer"),
        (CHAT | {"images": ["a.png"]}, "only text", "images"),
        (chat(user("Q", audio_url="a.wav"), assistant("A")), "message 1 of", "audio_url"),
        (CHAT | {"retrieved_contexts": ["C"]}, "context", "retrieved_contexts"),
        (PAIR | {"system": "S"}, "--chat", "system"),
        (PAIR | {"input": "I"}, "context", "input"),
        ({"question": "Q", "choices": ["x", "y"], "answer": 1}, "context", "choices"),
        ({"input_ids": [1, 2], "prompt_mask": [1, 0]}, "a mark", "prompt_mask"),
        (chat(user("Q"), assistant("A", weight=0.5)), "fully or not at all", "weight"),
        (chat(user("Q", train=True), assistant("A")), "not the assistant's", "train"),
        (chat(user("Q"), assistant("A", train_detail=[{"train": 0}])), "a mark", "train_detail"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_keys_that_would_be_lost_stop_the_run(record, words, keys):
    message = refused(PAIR, record)
    assert "a.jsonl, line 2: " in message
    assert words in message
    assert message.endswith(f"--ignore-keys {keys}")
    done = run(f"{TOKENIZE} --data a.jsonl --ignore-keys", keys.strip('"'))
    assert len(lines(done)) == 2


@pytest.mark.parametrize(
    ("record", "words"),
    [
        ({"prompt": "Q", "chosen": "C", "rejected_response": "R"}, "preference pairs"),
        ({"input": CHAT, "preferred_output": [], "non_preferred_output": []}, "preference pairs"),
        (chat(user("Q"), assistant(PARTLY)), "only some of its parts"),
        (chat(user([{"type": "image_url", "value": "a.png"}]), assistant("A")), "'image_url'"),
        (chat(user("Q"), assistant("", function_call={"name": "f", "arguments": "1"})), "object"),
        (chat(user("Q"), assistant("", tool_calls=[{"arguments": {}}])), "the 'name'"),
        (chat(user("Q"), {"role": "tool_call", "content": "add(1)"}), "message 2 of"),
        (CHAT | {"documents": [1]}, "list of objects"),
        ({"input_ids": [1, 2], "loss_mask": [0, 2]}, "0 or 1"),
        ({"input_ids": [1, 2], "seq_lengths": [1, 2]}, "add up"),
        ({"segments": [{"text": "a"}]}, "item 1 of 'segments'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_records_that_cannot_be_trained_are_refused(record, words):
    assert words in refused(record)


def test_the_remedies_for_pairs_and_classes_work():
    pair = {"conversations": [user("Q")], "chosen": assistant("A"), "rejected": assistant("R")}
    named = "--prompt-field conversations --completion-field chosen"
    assert refused(pair, flags=named).endswith("--ignore-keys rejected")
    assert shown(pair, flags=f"{named} --ignore-keys rejected") == ASKED
    whole = {"chosen": CHAT["messages"], "rejected": [user("Q"), assistant("R")]}
    assert shown(whole, flags="--text-field chosen --ignore-keys rejected") == ASKED
    named = "--prompt-field text --completion-field label"
    assert shown({"text": "T", "label": False}, flags=named) == "T[[false>]]"


def test_other_keys_are_named_once():
    first = chat(user("Q", name="Ann"), assistant("A", aside="ha"), id=1, context_length=5)
    second = {"text": "Q A", "id": 2, "question": "Q", "answer": "A", "note": None}
    write_lines("b.jsonl", [PAIR | {"source": "s", "id": 3}])
    done = tokenized(first, second, second, flags="--data b.jsonl")
    assert lines(done)[0] == ASKED.replace("A>", "A/ha>")
    assert "unused keys: name, id, context_length, question, answer, source\n" in done.stderr


def test_switches_are_neither_reasoning_nor_media():
    done = tokenized({"input": [user("Q")], "output": "A", "reasoning": "off", "has_image": False})
    assert lines(done) == [ASKED]
    assert "unused keys: reasoning, has_image\n" in done.stderr


def test_plain_pairs_on_a_chat_model_mention_the_flag():
    assert "--chat would" in tokenized(PAIR).stderr
    assert "--chat" not in tokenized(PAIR, flags="--chat").stderr
    assert "--chat" not in run("tokenize --model fresh/config.json --data a.jsonl").stderr


def test_an_encoding_is_named_and_never_guessed():
    Path("a.csv").write_bytes("prompt,completion\na,b\nčaj,šťáva\n".encode("cp1250"))
    message = refusal(f"{TOKENIZE} --data a.csv")
    assert "a.csv, line 3: " in message
    assert "--encoding" in message
    assert lines(run(f"{TOKENIZE} --data a.csv --encoding cp1250"))[1] == "čaj[[šťáva>]]"


def test_the_length_follows_the_answers_of_a_pipe():
    skip_under_wine("a pipe has no name")
    piped = "".join(json.dumps(PAIR | {"completion": "a" * (3000 + i)}) + "\n" for i in range(5))
    Path("long.txt").write_text("word " * 1000)
    done = run(f"{TOKENIZE} --data /dev/stdin --data long.txt --json", stdin=piped)
    lengths = [len(example["input_ids"]) for example in json.loads(done.stdout)]
    assert lengths == [*range(3002, 3007), 2048, 2048, 904]
    Path("a.jsonl").write_text(piped)
    plan = "plan --model model --data a.jsonl"
    assert "the length is 3072" in run(plan).stderr
    assert "5 cut to --max-length 2048" in run(f"{plan} --max-length 2048").stderr


def test_held_out_examples_are_not_those_trained_on():
    records = [PAIR | {"completion": f"answer {i}"} for i in range(6)]
    write_lines("a.jsonl", records[:4])
    write_lines("b.jsonl", records[3:])
    plan = "plan --model model --data a.jsonl"
    said = run(f"{plan} --eval-data b.jsonl").stderr
    assert "data      4 examples" in said
    assert "held out  2 examples" in said
    assert "1 example left out of this loss" in said
    said = run(f"{plan} --eval-data a.jsonl").stderr
    assert "held out  4 examples" in said
    assert "all are also in the training data" in said
    write_lines("a.jsonl", records * 3)
    assert "held out  3 examples" in run(f"{plan} --eval-fraction 0.1").stderr


def test_an_answer_that_has_its_end_token_gets_no_second():
    write_lines("a.jsonl", [chat(user("q"), assistant(text)) for text in ("a", "a<|end|>\n")])
    plain, ended = result(f"{TOKENIZE} --data a.jsonl")
    assert ended["input_ids"] == plain["input_ids"]


@pytest.mark.parametrize("key", ["completion", "response"])
def test_an_answer_beside_a_chat_that_ends_with_a_question_stops_the_run(key):
    said = refused(chat(user("q"), assistant("a"), user("r"), **{key: "other"}))
    assert f"'{key}' looks like a prompt or an answer" in said
    assert "--completion-field" in said


def test_an_answer_that_mentions_the_tags_of_reasoning_is_not_taken_for_reasoning():
    stripping = TEMPLATE.replace("m.content", "m.content.split('</think>')[-1]")
    Path("all.jinja").write_text(stripping)
    assert "line 1" in refused(chat(user("q"), assistant("Use <think> and </think> tags.")))
