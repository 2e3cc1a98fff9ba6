// Records whose texts are read whole: those of classifiers and of embedding models.
//
// No token of theirs is a target. Their sequences' labels instead mark the tokens that have the
// type id 1, and an example's note is the name of its class.
#ifndef IG_DATA_TEXTS_H
#define IG_DATA_TEXTS_H

#include "data/forms.h"

extern const ig_data_form ig_labelled_text_forms[], ig_matching_text_forms[];
// For a model's input, which has no label and no positive.
extern const ig_data_form ig_text_or_pair_forms[], ig_lone_text_forms[];

// A hash of the ids of one sequence of an example, by which equal texts are known.
ingot_status ig_dataset_hash_sequence(const ingot_dataset *dataset, size_t index, size_t sequence,
                                      uint64_t *hash);

#endif
