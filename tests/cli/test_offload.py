"""Offloading moves memory to the host, within a budget, and changes no bit of a run."""

from harness import forget_the_end, metrics, refusal, result, run, weights

TRAIN = "train --model model --data story.txt --max-length 24 --batch-size 4 --lr 1e-2 --samples 0"


def test_a_plan_counts_the_host_apart():
    kept, moved = (result(f"plan --model model --offload {how}") for how in ("auto", "on"))
    assert (kept["host_bytes"], kept["offloaded"], kept["slowdown"]) == (0, "nothing", 1)
    assert moved["offloaded"] == "optimizer"
    assert moved["host_bytes"] == kept["total_bytes"] - moved["total_bytes"] > 0
    said = run("plan --model model --offload on --recompute on").stderr
    assert "recomputing 2 of 2 layers" in said
    assert "offloading up to the optimizer's state" in said


def test_the_host_has_a_budget_too():
    missed = run("plan --model model --offload on --host-memory 8K --json", status=1)
    assert '"fits": false' in missed.stdout
    assert "of host memory and does not fit in 8.00 KiB" in missed.stderr
    assert "--host-memory" in refusal(f"{TRAIN} --out out --offload on --host-memory 8K")


def test_a_checkpoint_resumes_with_other_offloading():
    line = f"{TRAIN} --steps 5 --save-every 3 --precision bf16"
    run(f"{line} --recompute on --out unbroken")
    for first, second in (("on", "off"), ("off", "on")):
        run(f"{line} --recompute on --offload {first} --out {first}")
        assert weights(first) == weights("unbroken")
        forget_the_end(first)
        said = run(f"{line} --offload {second} --out {first} --resume").stderr
        assert "after step 3" in said
        assert "recomputing 2 of 2 layers" in said
        assert "warning" not in said
        assert weights(first) == weights("unbroken")
        assert [m["loss"] for m in metrics(first)] == [m["loss"] for m in metrics("unbroken")]
