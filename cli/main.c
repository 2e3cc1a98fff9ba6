// Picks the command, and writes the help.
#include "command.h"
#include "platform.h"

#include <errno.h>
#include <string.h>

enum { FLAG_COLUMNS = 24 };

static const command *const commands[] = {
    &demo_command,  &devices_command,  &train_command,  &plan_command,
    &eval_command,  &generate_command, &chat_command,   &predict_command,
    &embed_command, &tokenize_command, &export_command, &bench_command,
};

static void write_overview(FILE *stream) {
    fputs("Ingot trains and runs neural networks on any GPU.\n\n"
          "Usage: ingot COMMAND [flags]\n\nCommands:\n",
          stream);
    for (size_t i = 0; i < COUNT(commands); i++)
        fprintf(stream, "  %-10s%s\n", commands[i]->name, commands[i]->summary);
    fputs("\n`ingot COMMAND --help` lists a command's flags; `ingot --version` gives the version.\n"
          "`ingot --generate " REFERENCE_KINDS "` prints the manual page or a completion script.\n"
          "\nExample:\n  ingot demo\n",
          stream);
}

static void write_flag(const flag *row) {
    int length = printf("  %s %s", row->name, row->value ? row->value : "");
    if (length >= FLAG_COLUMNS) {
        putchar('\n');
        length = 0;
    }
    printf("%*s%s\n", FLAG_COLUMNS - length, "", row->help);
}

static void write_help(const command *chosen) {
    printf("%s.\n\nUsage: ingot %s", chosen->summary, chosen->name);
    if (chosen->operand)
        printf(" %s", chosen->operand);
    for (size_t i = 0; i < flag_count; i++)
        if (flags[i].required & chosen->bit)
            printf(" %s %s", flags[i].name, flags[i].value);
    puts(" [flags]");
    if (chosen->details)
        printf("\n%s\n", chosen->details);
    const char *heading = NULL;
    for (const flag *row = flags; row < flags + flag_count; row++) {
        if (!row->name)
            heading = row->help;
        if (!(row->commands & chosen->bit))
            continue;
        if (heading)
            printf("\n%s:\n", heading);
        heading = NULL;
        write_flag(row);
    }
    printf("\nExample:\n  ingot %s %s\n", chosen->name, chosen->example);
}

static outcome find_command(const char *name, const command **found) {
    guess nearest = {name};
    for (size_t i = 0; i < COUNT(commands); i++) {
        *found = commands[i];
        if (strcmp(name, commands[i]->name) == 0)
            return SUCCESS;
        offer(&nearest, commands[i]->name);
    }
    if (nearest.best)
        return misuse("there is no command \"%s\"; did you mean %s?", name, nearest.best);
    return misuse("there is no command \"%s\"; see `ingot --help`", name);
}

// Only `train` joins a cluster. Copies of `export` would write over each other's files.
static outcome check_launch(const command *chosen) {
    if (chosen->bit == TRAIN || !ingot_cluster_launched())
        return SUCCESS;
    if (chosen->bit == EXPORT)
        return misuse("export is the work of one process; run it without mpirun or srun");
    note("warning: only train shares its work among ranks, so each runs %s by itself%s",
         chosen->name, chosen->bit == PLAN ? "; --ranks plans for several" : "");
    return SUCCESS;
}

static outcome dispatch(int count, char **words, session *run) {
    if (count < 1) {
        write_overview(stderr);
        return MISUSE;
    }
    if (strcmp(words[0], "--version") == 0) {
        print("ingot %s", ingot_version());
        return SUCCESS;
    }
    if (strcmp(words[0], "--generate") == 0)
        return write_reference(count == 2 ? words[1] : NULL, commands, COUNT(commands));
    bool help = !strcmp(words[0], "--help") || !strcmp(words[0], "-h") || !strcmp(words[0], "help");
    if (help && count == 1) {
        write_overview(stdout);
        return SUCCESS;
    }
    const command *chosen;
    TRY(find_command(words[help], &chosen));
    if (!help)
        TRY(parse_options(chosen, count - 1, words + 1, &run->flags));
    if (help || run->flags.help.given) {
        write_help(chosen);
        return SUCCESS;
    }
    show_log(run->flags.verbose.given);
    TRY(check_launch(chosen));
    return chosen->run(run);
}

int main(int count, char **words) {
    start_platform();
    session run = {0};
    outcome result = dispatch(count - 1, words + 1, &run);
    progress_clear();
    if (fflush(stdout) != 0 || ferror(stdout))
        result = fail("cannot write the result: %s", strerror(errno));
    if (result != SUCCESS)
        stop_cluster(&run, result);
    close_session(&run);
    return (int)result;
}
