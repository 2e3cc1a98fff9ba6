// An RMS norm of a row or two, and the matmul that reads its result. A barrier between them would
// take longer than the norm does, so the matmul applies the norm itself and the two run together.
#ifndef IG_DEVICE_SHADERS_NORMED_H
#define IG_DEVICE_SHADERS_NORMED_H

#include "device/shaders/recipe.h"

// Gives that recipe for the matmul. False if the two launches are anything else, or do not suit.
bool ig_sh_normed_recipe(const ig_sh_features *features, const ig_launch pair[2],
                         ig_sh_recipe *recipe);

#endif
