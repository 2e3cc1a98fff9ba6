#include "target_arguments.glsl"
