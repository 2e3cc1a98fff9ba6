#include "bench/bench.h"
#include "command.h"

#include <string.h>

static const workload_family *const families[] = {
    &language_workloads, &decoding_workloads, &network_workloads, &eigen_workloads, &op_workloads};

static outcome run_family(session *run, const workload_family *family, size_t index) {
    for (const flag *row = flags; family->flags && row < flags + flag_count; row++) {
        if (!row->name || strstr("--device --threads --deterministic --json --verbose", row->name))
            continue;
        const setting *value = (const setting *)((const char *)&run->flags + row->offset);
        if (row->commands & BENCH && value->given && !strstr(family->flags, row->name))
            return misuse("%s does nothing for the workload %s", row->name, run->flags.operand);
    }
    return family->run(run, index);
}

static const char *workload_name(size_t index) {
    const char *name;
    for (size_t family = 0; family < COUNT(families); family++)
        for (size_t i = 0; (name = families[family]->name(i)); i++)
            if (index-- == 0)
                return name;
    return NULL;
}

static outcome bench(session *run) {
    const char *wanted = run->flags.operand, *suffix = strrchr(wanted, '.');
    if (suffix && strcmp(suffix, ".json") == 0)
        wanted = own_shape;
    guess nearest = {wanted};
    for (size_t family = 0; family < COUNT(families); family++) {
        const char *name;
        for (size_t i = 0; (name = families[family]->name(i)); i++) {
            if (strcmp(name, wanted) == 0)
                return run_family(run, families[family], i);
            offer(&nearest, name);
        }
    }
    if (nearest.best)
        return misuse("there is no workload \"%s\"; did you mean %s?", wanted, nearest.best);
    return misuse("there is no workload \"%s\"; see `ingot bench --help`", wanted);
}

const command bench_command = {
    .name = "bench",
    .bit = BENCH,
    .operand = "WORKLOAD",
    .summary = "Time a training step",
    .details =
        "A step is forward, backward, clipping and AdamW, on fresh weights and random data.\n"
        "Language models take train's own, in 16 bits where a GPU has them. With examples x "
        "tokens:\n"
        "  gpt2       GPT-2 124M, 16 x 1024\n"
        "  smol135    SmolLM2-135M's shape, 16 x 1024\n"
        "  smol135s   the same, 1 x 512\n"
        "  llama1b    Llama 3.2 1B's shape, 4 x 2048\n"
        "  lora1b     the same, with LoRA of rank 16\n"
        "  dpo1b      DPO on that, 8 pairs with prompts of 768 and answers of 256\n"
        "  grpo1b     GRPO on that, 32 prompts of 128 with 8 generated answers of 256 each\n"
        "  qlora8b    Llama 3 8B's shape in NF4, with LoRA of rank 16, 1 x 2048\n"
        "  hybrid     Qwen3.5 0.8B's shape, with LoRA of rank 16, 4 x 2048\n"
        "  experts    Qwen3-30B-A3B's first 12 layers, with LoRA of rank 16, 4 x 2048\n"
        "  bert       BERT-base as a classifier, with dropout, 64 x 16 to 256\n"
        "  tinylm     a Llama of width 128 and 4 layers, 16 x 128, in f32\n"
        "  FILE.json  the shape of any model, from its config.json, 4 x 2048\n"
        "Decoding takes generate's own steps, of one token each:\n"
        "  decode1b   Llama 3.2 1B's shape, 256 tokens after a prompt of 128\n"
        "  streams1b  the same for 256 streams at once\n"
        "  hybridgen  as decode1b, with the model of hybrid\n"
        "Small networks are built from the library's layers, in f32, with TF32 in convolutions and "
        "cells:\n"
        "  mlp        dense layers of 784, 256, 256 and 10, 128 examples\n"
        "  cnn        two convolutions and two dense layers, 128 images of 28 x 28\n"
        "  resnet     ResNet-18, 64 images of 224 x 224\n"
        "  lstm       an LSTM of 512 between an embedding and a head, 64 x 128\n"
        "  gru, rnn   the same with a GRU, and with a tanh cell\n"
        "These train nothing:\n"
        "  eigen      all eigenvalues and eigenvectors of a symmetric matrix of 512 x 512\n"
        "  ops        each memory-bound op's share of the bandwidth of a copy",
    .example = "tinylm --profile",
    .run = bench,
    .choice = workload_name,
};
