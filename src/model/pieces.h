// Weights that checkpoints hold in pieces. The matrices of a layer's experts are one weight,
// [experts, out, in], such as "mlp.experts.gate_up_proj". Its pieces are equal runs of its rows:
// "mlp.experts.0.gate_proj.weight", "mlp.experts.0.up_proj.weight", and so on.
#ifndef IG_MODEL_PIECES_H
#define IG_MODEL_PIECES_H

#include "formats/slice.h"
#include "formats/weights.h"
#include "model/manifest.h"

// 0 for a weight that is saved whole.
int64_t ig_piece_count(const ig_weight *weight);
ig_text ig_piece_name(const ig_weight *weight, int64_t piece);
ingot_shape ig_piece_shape(const ig_weight *weight);
// The weight that has a piece of this name, or NULL. `piece` takes its number.
const ig_weight *ig_find_piece(const ig_manifest *manifest, const char *name, int64_t *piece);

// False also where the files hold such a weight whole, as transformers can save it.
bool ig_is_in_pieces(const ig_weights *files, const ig_weight *weight);
// Checks each piece, and gives their type, or f32 if they differ.
ingot_status ig_check_pieces(const ig_weights *files, const ig_weight *weight, ingot_dtype *dtype);
// The pieces as one tensor, in new memory.
ingot_status ig_join_pieces(const ig_weights *files, const ig_weight *weight,
                            const ig_stored_tensor **tensor);
// Gives back the tensor of `weight`, whether it was joined or lies in the files.
void ig_release_weight(const ig_weights *files, const ig_weight *weight,
                       const ig_stored_tensor *tensor);

#endif
