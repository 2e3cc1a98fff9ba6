# The GLSL that Vulkan and WebGPU share, and the recipes that choose among it. This lists the shaders, and
# each back end compiles them over its own target/ folder. They include files by their path under src/.

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(ingot_shaders OBJECT ${sources})
ingot_add_backend(SHADERS ingot_shaders)
file(GLOB_RECURSE includes CONFIGURE_DEPENDS *.glsl)

#   ingot_shader(<name> <file> [NEEDS <MATRIX_F16|MATRIX_BF16|MATRIX_NV2>...] [DEFINES <X=1>...]
#                [DEPENDS <file>...])
#
# gives IG_SHADER_<name>. Each of NEEDS is defined as a macro too. Where a back end lacks one, the name has
# no code, and no device's features lead to it.
function(ingot_shader name file)
  cmake_parse_arguments(PARSE_ARGV 2 shader "" "" "NEEDS;DEFINES;DEPENDS")
  get_filename_component(shader_FILE "${file}" ABSOLUTE)
  list(APPEND shader_DEPENDS "${shader_FILE}" ${includes})
  set_property(GLOBAL APPEND PROPERTY INGOT_SHADERS ${name})
  foreach(part FILE NEEDS DEFINES DEPENDS)
    set_property(GLOBAL PROPERTY INGOT_SHADER_${name}_${part} ${shader_${part}})
  endforeach()
endfunction()

# Sets shader_FILE, shader_NEEDS, shader_DEFINES and shader_DEPENDS.
function(ingot_get_shader name)
  foreach(part FILE NEEDS DEFINES DEPENDS)
    get_property(value GLOBAL PROPERTY INGOT_SHADER_${name}_${part})
    set(shader_${part} "${value}" PARENT_SCOPE)
  endforeach()
endfunction()

include(kernels.cmake)

foreach(kind plain thin sum)
  ingot_shader(matmul_${kind} matmul/${kind}.comp)
endforeach()
ingot_shader(matmul_khr_f16 matmul/khr.comp NEEDS MATRIX_F16)
ingot_shader(matmul_khr_bf16 matmul/khr.comp NEEDS MATRIX_BF16)

ingot_shader(convolution_plain convolution/plain.comp)
ingot_shader(convolution_f16 convolution/matrix.comp NEEDS MATRIX_F16)
ingot_shader(convolution_bf16 convolution/matrix.comp NEEDS MATRIX_BF16)

include(attention.cmake)
ingot_attention_shaders(paged_plain paged/plain.comp)
ingot_attention_shaders(paged_f16 paged/matrix.comp NEEDS MATRIX_F16)
ingot_shader(paged_bf16 paged/matrix.comp NEEDS MATRIX_BF16)
ingot_shader(subgroup_paged_short paged/short.comp)
ingot_shader(paged_merge paged/merge.comp)

get_property(ids GLOBAL PROPERTY INGOT_SHADERS)
list(TRANSFORM ids REPLACE ".+" "    IG_SHADER_\\0,\n")
list(JOIN ids "" ids)
file(CONFIGURE OUTPUT "${INGOT_GENERATED}/shader_ids.h" CONTENT
     "#pragma once\ntypedef enum ig_shader {\n${ids}    IG_SHADER_COUNT\n} ig_shader;\n")
