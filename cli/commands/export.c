#include "command.h"

static outcome export_model(session *run) {
    const options *given = &run->flags;
    TRY(open_host(run));
    TRY(open_model(run, false));
    describe_model(run);
    ingot_save_desc desc = {.convert = given->dtype.given,
                            .dtype = (ingot_dtype)given->dtype.whole,
                            .merge = true,
                            .overwrite = given->overwrite.given};
    TRY(check(ingot_model_save(run->model, given->out.text, &desc)));
    ingot_dtype dtype = desc.convert ? desc.dtype : ingot_model_describe(run->model)->stored_dtype;
    if (given->json.given)
        return print_json(json_pack("{ss ss}", "format", "hf", "dtype", ingot_dtype_name(dtype)));
    print("Saved to %s, in %s.", given->out.text, ingot_dtype_name(dtype));
    return SUCCESS;
}

const command export_command = {
    .name = "export",
    .bit = EXPORT,
    .summary = "Write a model whole, with its adapter merged in or in another type",
    .example = "--model mine --dtype bf16 --out mine-merged",
    .run = export_model,
};
