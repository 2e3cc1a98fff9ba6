// Compiled when configuring, to learn which cooperative matrices glslang knows.
#version 450
#extension GL_GOOGLE_include_directive : require
#include "device/shaders/common/matrix.glsl"

void main() {
    coopmat<element, gl_ScopeSubgroup, 16, 16, gl_MatrixUseA> matrix;
}
