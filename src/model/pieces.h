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

// The table of per-layer embeddings is the other way round. Files hold it as one tensor, with more
// elements than one on a device may have, so each layer's band of its columns is a weight. A band's
// name is the table's, followed by a dot and the layer's number.

ig_text ig_band_table_name(const ig_weight *band);
// The band that starts the table of this name, or NULL.
const ig_weight *ig_find_bands(const ig_manifest *manifest, const char *name);
// Copies a band out of `table`, a tensor of `files` that has been checked, into new memory.
ingot_status ig_cut_band(const ig_weights *files, const ig_weight *band, const char *table,
                         const ig_stored_tensor **tensor);
// Converts a band's `values` into their place in a `table` of so many `layers`.
void ig_put_band(const ig_weight *band, const float *values, int64_t layers, ingot_dtype dtype,
                 void *table);

// Gives back the tensor of `weight`, whether it was joined, cut or lies in the files.
void ig_release_weight(const ig_weights *files, const ig_weight *weight,
                       const ig_stored_tensor *tensor);

#endif
