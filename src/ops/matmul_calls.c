// Turning a matmul's call into launches, and working around whatever the device declines.
#include "ops/matmul.h"

ig_launch ig_matmul_launch(const ig_matmul_call *call) {
    const ig_matmul_sizes *sizes = &call->sizes;
    return (ig_launch){
        .kind = IG_LAUNCH_MATMUL,
        .views = {[IG_MATMUL_A] = call->a.view,
                  [IG_MATMUL_B] = call->b.view,
                  [IG_MATMUL_BIAS] = call->bias,
                  [IG_MATMUL_LIVE] = call->live,
                  [IG_MATMUL_A_SCALE] = call->a_scale,
                  [IG_MATMUL_B_SCALE] = call->b_scale,
                  [IG_MATMUL_C] = call->c.view,
                  [IG_MATMUL_BEFORE] = call->before.view,
                  [IG_MATMUL_A_TAIL] = call->tail.a.view,
                  [IG_MATMUL_B_TAIL] = call->tail.b.view},
        .matmul = {sizes->batch, sizes->m, sizes->n, sizes->k, sizes->transpose_a,
                   sizes->transpose_b, .accumulate = call->c.adds,
                   .a = {call->a.stride, call->a_step}, .b = {call->b.stride, call->b_step},
                   .c = {call->c.stride, call->c_step}, .needless_up_to = call->needless_up_to,
                   .tf32 = sizes->tf32, .epilogue = (ig_epilogue)sizes->activation,
                   .tail = {call->tail.a.columns, call->tail.transpose_b, call->tail.a.stride,
                            call->tail.b.stride},
                   .grouped = {sizes->grouped.count, sizes->grouped.tile, sizes->grouped.rows}},
    };
}

// A copy in another type, with the same strides.
static ig_rows converted(ig_emitter *emitter, ig_rows rows, ingot_dtype dtype) {
    if (rows.view.dtype == dtype)
        return rows;
    ig_rows copy = rows;
    copy.view = ig_scratch(emitter, dtype, rows.view.bytes / ingot_dtype_size(rows.view.dtype));
    ig_emit_copy(emitter, copy, rows);
    return copy;
}

// With nothing to sum over, only the bias is left.
static void emit_empty_matmul(ig_emitter *emitter, const ig_matmul_call *call) {
    if (call->bias.buffer)
        ig_emit_copy(emitter, call->c, (ig_rows){call->bias, call->c.rows, call->c.columns, 0});
    else
        ig_emit_fill(emitter, call->c, 0);
}

// What every device takes: operands of one type, and adding only to f32.
static void emit_converted(ig_emitter *emitter, ig_matmul_call call) {
    if (call.a_scale.buffer) {
        ig_widen_fp8_operands(emitter, &call);
        if (ig_try_emit(emitter, ig_matmul_launch(&call)))
            return;
    }
    ig_rows c = call.c;
    ingot_dtype common = ig_wider(call.a.view.dtype, call.b.view.dtype);
    call.a = converted(emitter, call.a, common);
    call.b = converted(emitter, call.b, common);
    bool adds_apart = c.adds && c.view.dtype != INGOT_F32;
    if (adds_apart) {
        call.c.view = ig_scratch(emitter, INGOT_F32, c.view.bytes / ingot_dtype_size(c.view.dtype));
        call.c.adds = false;
    }
    ig_emit(emitter, ig_matmul_launch(&call));
    if (adds_apart)
        ig_emit_copy(emitter, c, call.c);
}

static void emit_without_tail(ig_emitter *emitter, const ig_matmul_call *call) {
    const ig_matmul_sizes *sizes = &call->sizes;
    if (sizes->k > 0 && ig_try_emit(emitter, ig_matmul_launch(call)))
        return;

    ig_matmul_call plain = *call;
    plain.sizes.activation = INGOT_IDENTITY;
    plain.c = call->before.view.buffer ? call->before : call->c;
    plain.before = (ig_rows){0};
    if (sizes->k == 0)
        emit_empty_matmul(emitter, &plain);
    else if (!ig_try_emit(emitter, ig_matmul_launch(&plain)))
        emit_converted(emitter, plain);
    if (sizes->activation)
        ig_emit_activation(emitter, sizes->activation, call->c, plain.c);
}

ig_matmul_call ig_emit_tail(ig_emitter *emitter, ig_matmul_call call) {
    if (!call.tail.a.columns)
        return call;
    ig_matmul_sizes sizes = {1,
                             call.sizes.m,
                             call.sizes.n,
                             call.tail.a.columns,
                             .transpose_b = call.tail.transpose_b,
                             .tf32 = call.sizes.tf32};
    emit_without_tail(emitter, &(ig_matmul_call){call.tail.a, call.tail.b, call.c, .sizes = sizes});
    call.tail.a = call.tail.b = (ig_rows){0};
    call.c.adds = true;
    return call;
}

// What ig_matmul promises of a launch with a tail or a later form.
static bool may_fuse(const ig_matmul_call *call) {
    ingot_dtype dtype = call->c.view.dtype;
    const ig_view *tail_a = &call->tail.a.view, *tail_b = &call->tail.b.view;
    return call->sizes.batch == 1 && !call->sizes.transpose_a && call->sizes.k > 0 &&
           !call->c.adds &&
           (call->a_scale.buffer || (call->a.view.dtype == dtype && call->b.view.dtype == dtype)) &&
           (!tail_a->buffer || (tail_a->dtype == dtype && tail_b->dtype == dtype));
}

void ig_emit_matmul(ig_emitter *emitter, const ig_matmul_call *call) {
    if (call->sizes.batch == 0 || call->sizes.m == 0 || call->sizes.n == 0)
        return;
    if (call->tail.a.columns && may_fuse(call) && ig_try_emit(emitter, ig_matmul_launch(call)))
        return;
    ig_matmul_call rest = ig_emit_tail(emitter, *call);
    emit_without_tail(emitter, &rest);
}

static ig_launch epilogue_launch(const ig_matmul_call *call, const ig_epilogue_call *epilogue) {
    ig_launch launch = ig_matmul_launch(call);
    launch.views[IG_MATMUL_C] = epilogue->c.view;
    launch.views[IG_MATMUL_BEFORE] = epilogue->before.view;
    launch.views[IG_MATMUL_AGAIN] = epilogue->again.view;
    launch.views[IG_MATMUL_PARTIALS] = epilogue->partials;
    launch.matmul.form = epilogue->form;
    launch.matmul.run = epilogue->run;
    launch.matmul.epilogue = (ig_epilogue)epilogue->function;
    launch.matmul.c.row = epilogue->c.stride;
    launch.matmul.argument_row = epilogue->before.stride;
    launch.matmul.again_row = epilogue->again.stride;
    return launch;
}

bool ig_try_epilogue(ig_emitter *emitter, ig_matmul_call call, ingot_tensor weight,
                     const ig_epilogue_call *epilogue) {
    bool packed = ig_nf4_is_deferred(weight);
    if (packed && !ig_nf4_may_expand(weight, &call.sizes))
        return false;
    if (packed) // the device is asked before anything is expanded
        call.b = ig_scratch_rows(emitter, ingot_tensor_dtype(weight), ig_row_count(weight),
                                 ig_column_count(weight));
    ig_launch launch = epilogue_launch(&call, epilogue);
    if (!may_fuse(&call) || !ig_accepts(emitter, &launch))
        return false;
    if (packed)
        call.b = ig_weight_rows(emitter, weight);
    ig_emit(emitter, epilogue_launch(&call, epilogue));
    return true;
}
