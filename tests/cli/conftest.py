import os

import pytest

pytest.register_assert_rewrite("harness")

import harness  # noqa: E402


def isolate(patch, folder):
    """Works in `folder` among the samples, on the CPU, away from the user's cache and the hub."""
    patch.chdir(folder)
    for name in [name for name in os.environ if name.startswith(("HF_", "HUGGINGFACE_"))]:
        patch.delenv(name)
    patch.delenv("NO_COLOR", raising=False)
    patch.setenv("HF_HOME", str(folder / "home"))
    patch.setenv("HF_HUB_OFFLINE", "1")
    patch.setenv("INGOT_DEVICE", "cpu")
    patch.setenv("TERM", "xterm")
    patch.setenv("LC_ALL", "C")
    harness.write_samples()


@pytest.fixture(autouse=True)
def _samples(tmp_path, monkeypatch):
    isolate(monkeypatch, tmp_path)


@pytest.fixture(params=harness.DEVICES)
def device(request, monkeypatch, _samples):
    monkeypatch.setenv("INGOT_DEVICE", request.param)
    return request.param


@pytest.fixture(scope="session")
def taught(tmp_path_factory):
    """A model that knows the pairs by heart, both as plain text and as chats."""
    folder = tmp_path_factory.mktemp("taught")
    with pytest.MonkeyPatch.context() as patch:
        isolate(patch, folder)
        chats = [
            {
                "messages": [
                    {"role": "user", "content": p},
                    {"role": "assistant", "content": c.upper()},
                ]
            }
            for p, c in harness.PAIRS
        ]
        harness.write_lines("chats.jsonl", chats)
        harness.run(
            "train --model model --data pairs.jsonl --data chats.jsonl --out taught"
            " --steps 300 --lr 1e-2 --threads 1"
        )
    return folder / "taught"
