"""Ten steps of DPO and of GRPO here and in TRL, in full and with LoRA."""

import functools
import json
import random
import sys
from dataclasses import asdict

import datasets
import peft
import pytest
import torch
import transformers
import trl
from command import ingot, read_metrics, write_records
from reference import Recipe
from tiny import MODELS, byte_tokenizer, load_model, save_model, shake

RECIPE = Recipe(steps=10, batch_size=3, lr=3e-3, warmup=2, weight_decay=0, clip=1.0)
FLAGS = {**asdict(RECIPE), "no_shuffle": True, "precision": "f32", "samples": 0}
TEMPLATE = (
    "{% for m in messages %}<{{ m['role'] }}>{{ m['content'] }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<assistant>{% endif %}"
)


def make_start(folder, name, adapted):
    """The flags that name the starting model."""
    base = save_model(MODELS[name], folder / "base")
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=byte_tokenizer(),
        eos_token="<|end|>",
        pad_token="<|pad|>",
        chat_template=TEMPLATE,
    ).save_pretrained(base)
    if not adapted:
        return {"model": base}
    lora = peft.LoraConfig(r=3, lora_alpha=5, target_modules="all-linear")
    model = peft.get_peft_model(load_model(base), lora)
    shake([weight for weight in model.parameters() if weight.requires_grad])
    model.save_pretrained(folder / "adapter")
    return {"model": base, "adapter": folder / "adapter"}


def load(model, adapter=None):
    base = load_model(model)
    return peft.PeftModel.from_pretrained(base, adapter, is_trainable=True) if adapter else base


@torch.no_grad()
def logits_of(model):
    return model.eval()(input_ids=torch.arange(60, 100)[None]).logits


def train_in_trl(kind, config, start, records, folder, options, **more):
    """Gives each step's log, and some logits of the trained model."""

    class InOrder(kind):
        def _get_train_sampler(self, *given):
            if kind is trl.DPOTrainer:
                return torch.utils.data.SequentialSampler(self.train_dataset)
            return super()._get_train_sampler(*given)

        def create_scheduler(self, num_training_steps, optimizer=None):
            self.lr_scheduler = torch.optim.lr_scheduler.LambdaLR(
                self.optimizer, lambda done: RECIPE.rate(done + 1) / RECIPE.lr
            )
            return self.lr_scheduler

    settings = config(
        folder,
        max_steps=RECIPE.steps,
        learning_rate=RECIPE.lr,
        max_grad_norm=RECIPE.clip,
        logging_steps=1,
        use_cpu=True,
        bf16=False,
        gradient_checkpointing=False,
        save_strategy="no",
        disable_tqdm=True,
        **options,
    )
    trainer = InOrder(
        load(**start),
        args=settings,
        train_dataset=datasets.Dataset.from_list(records),
        processing_class=transformers.PreTrainedTokenizerFast.from_pretrained(start["model"]),
        **more,
    )
    trainer.train()
    model = trainer.accelerator.unwrap_model(trainer.model, keep_fp32_wrapper=False)
    return trainer.state.log_history[: RECIPE.steps], logits_of(model)


def check(out, start, want, names):
    """`names` has TRL's name for each of Ingot's measures."""
    logs, final = want
    for ours, theirs in names.items():
        wanted = [line[theirs] for line in logs]
        assert read_metrics(out, ours) == pytest.approx(wanted, rel=1e-4, abs=1e-5), ours
    assert read_metrics(out, "grad_norm") == pytest.approx([x["grad_norm"] for x in logs], 1e-3)
    saved = load(start["model"], out) if "adapter" in start else load(out)
    change = (final - logits_of(load(**start))).norm()
    assert (logits_of(saved) - final).norm() < 1e-3 * change


def make_pairs(form):
    source = random.Random(3)

    def words(most):
        return "".join(source.choices("abc d", k=source.randint(1, most)))

    def turn(role, most):
        return [{"role": role, "content": words(most)}]

    pairs = []
    for _ in range(8):  # so that an epoch's last step is short
        if form == "text":
            pairs.append({"prompt": words(30), "chosen": words(20), "rejected": words(20)})
            continue
        prompt = turn("user", 5) + turn("assistant", 4) + turn("user", 5)
        sides = {side: turn("assistant", 12) for side in ("chosen", "rejected")}
        whole = {side: prompt + answer for side, answer in sides.items()}
        pairs.append(whole if form == "whole" else {"prompt": prompt, **sides})
    return pairs


@pytest.fixture(scope="module")
def dpo_in_trl(tmp_path_factory):
    """Trains once for all devices."""

    @functools.cache
    def run(name, adapted, form):
        folder = tmp_path_factory.mktemp(name)
        start = make_start(folder, name, adapted)
        options = {"per_device_train_batch_size": RECIPE.batch_size, "beta": 0.2}
        pairs = make_pairs(form)
        return start, train_in_trl(trl.DPOTrainer, trl.DPOConfig, start, pairs, folder, options)

    return run


# The small passes cut many pairs in two.
@pytest.mark.parametrize(
    ("name", "adapted", "form", "flags"),
    [
        ("mistral", False, "text", {"micro_tokens": 52}),
        ("qwen2", True, "chat", {}),
        ("qwen3", False, "whole", {"micro_tokens": 70, "share_prefixes": "off"}),
    ],
)
def test_dpo_matches_trl(name, adapted, form, flags, device, dpo_in_trl, tmp_path):
    start, want = dpo_in_trl(name, adapted, form)
    data, out = write_records(tmp_path / "pairs.jsonl", make_pairs(form)), tmp_path / "out"
    ingot("train", **start, data=data, out=out, device=device, beta=0.2, **FLAGS, **flags)
    check(out, start, want, {"loss": "loss", "margin": "rewards/margins"})
    # The first margins are 0 but for rounding.
    ranked = [line["rewards/accuracies"] for line in want[0][1:]]
    assert read_metrics(out, "pair_accuracy")[1:] == pytest.approx(ranked, abs=1e-6)


GROUP, MAX_TOKENS = 4, 9
PROMPTS = [{"prompt": "abc d"[: 1 + n % 5] * (1 + n), "flat": n in (1, 3, 4, 5)} for n in range(9)]
# It notes each answer and its reward. The second step of each epoch has no group that differs.
JUDGE = """
import json, sys
with open(sys.argv[1], "w") as notes:
    for line in sys.stdin:
        answer = json.loads(line)
        reward = 0.1 if answer["flat"] else sum(answer["ids"]) % 7 / 3
        print(json.dumps({**answer, "reward": reward}), file=notes, flush=True)
        print(reward, flush=True)
"""


@pytest.mark.parametrize(
    ("name", "adapted", "flags"),
    [
        ("mistral", False, {"beta": 0.3, "micro_tokens": 48}),
        ("qwen2", True, {"beta": 0.3}),
        ("lfm2", False, {}),
    ],
)
def test_grpo_matches_trl_on_the_same_answers(name, adapted, flags, device, tmp_path, monkeypatch):
    start, out = make_start(tmp_path, name, adapted), tmp_path / "out"
    # Many tokens stop an answer, so that the lengths differ.
    stops = {"eos_token_id": list(range(200, 240))}
    (start["model"] / "generation_config.json").write_text(json.dumps(stops))
    (tmp_path / "judge.py").write_text(JUDGE)
    ingot(
        "train",
        **start,
        data=write_records(tmp_path / "prompts.jsonl", PROMPTS),
        reward_command=f"'{sys.executable}' '{tmp_path}/judge.py' '{tmp_path}/notes'",
        group_size=GROUP,
        max_tokens=MAX_TOKENS,
        out=out,
        device=device,
        **FLAGS,
        **flags,
    )
    notes = iter(json.loads(line) for line in (tmp_path / "notes").read_text().splitlines())

    def replay(prompts, trainer):
        answers = [next(notes) for _ in prompts]
        assert [answer["prompt"] for answer in answers] == prompts
        assert len({len(answer["ids"]) for answer in answers}) > 1
        return {
            "prompt_ids": trainer.processing_class(prompts).input_ids,
            "completion_ids": [answer["ids"] for answer in answers],
            "logprobs": None,
            "noted": [answer["reward"] for answer in answers],
        }

    def reward(noted, **_columns):
        return noted

    monkeypatch.setenv("TRL_EXPERIMENTAL_SILENCE", "1")
    options = {
        "per_device_train_batch_size": RECIPE.batch_size * GROUP,
        "num_generations": GROUP,
        "shuffle_dataset": False,
        "beta": flags.get("beta", 0.0),
    }
    more = {"reward_funcs": reward, "rollout_func": replay}
    want = train_in_trl(trl.GRPOTrainer, trl.GRPOConfig, start, PROMPTS, tmp_path, options, **more)
    names = {"loss": "loss", "reward": "reward", "length": "completions/mean_length"}
    check(out, start, want, names | ({"kl": "kl"} if "beta" in flags else {}))
    # Ingot estimates the entropy from the sampled tokens.
    entropies = [line["entropy"] for line in want[0]]
    assert sum(read_metrics(out, "entropy")) == pytest.approx(sum(entropies), rel=0.03)
