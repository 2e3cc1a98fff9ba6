# Compiles shaders with glslang and embeds them in the target ingot_vulkan.
#
#   ingot_vulkan_shader(<name> <file> [NEEDS <MATRIX_F16|MATRIX_BF16|MATRIX_NV2>...]
#                       [DEFINES <X=1>...] [DEPENDS <file>...])
#
# gives IG_VK_SHADER_<name>. Each of NEEDS is defined as a macro too. If the tools are too old for
# one, the name exists without code, and no device's features will lead to it. Shaders include files
# by their path under src/.

set(glslang_command "${INGOT_GLSLANG}" --quiet "-I${PROJECT_SOURCE_DIR}/src"
                    "-I${CMAKE_CURRENT_SOURCE_DIR}/target")
file(GLOB_RECURSE shader_includes CONFIGURE_DEPENDS *.glsl)
file(MAKE_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/spirv")

# Sets `options` to glslang's for a list of macros.
function(ingot_vulkan_options)
  set(version vulkan1.2)
  if(MATRIX_NV2 IN_LIST ARGN)
    set(version vulkan1.3)
  endif()
  list(TRANSFORM ARGN PREPEND -D OUTPUT_VARIABLE macros)
  set(options --target-env ${version} ${macros} PARENT_SCOPE)
endfunction()

# Sets INGOT_VULKAN_<feature> if glslang compiles it and the headers have its extension.
function(ingot_vulkan_probe feature extension)
  file(STRINGS "${INGOT_VULKAN_HEADERS}/vulkan/vulkan_core.h" declared REGEX "^#define ${extension} 1")
  ingot_vulkan_options(${feature})
  execute_process(COMMAND ${glslang_command} ${options} "${CMAKE_CURRENT_SOURCE_DIR}/shaders/probe.comp"
                          -o "${CMAKE_CURRENT_BINARY_DIR}/spirv/probe.spv"
                  RESULT_VARIABLE failed OUTPUT_QUIET ERROR_QUIET)
  if(declared AND NOT failed)
    set(INGOT_VULKAN_${feature} ON PARENT_SCOPE)
    target_compile_definitions(ingot_vulkan PRIVATE IG_VK_${feature})
  endif()
endfunction()

function(ingot_vulkan_shader name file)
  cmake_parse_arguments(PARSE_ARGV 2 shader "" "" "NEEDS;DEFINES;DEPENDS")
  set_property(TARGET ingot_vulkan APPEND_STRING PROPERTY SHADER_IDS "    IG_VK_SHADER_${name},\n")
  foreach(feature IN LISTS shader_NEEDS)
    if(NOT INGOT_VULKAN_${feature})
      return()
    endif()
  endforeach()
  set_property(TARGET ingot_vulkan APPEND_STRING PROPERTY SHADER_LIST "IG_VK_SHADER_ENTRY(${name})\n")
  get_filename_component(file "${file}" ABSOLUTE)
  if(NOT shader_NEEDS AND NOT SUBGROUPS IN_LIST shader_DEFINES)
    set_property(GLOBAL APPEND PROPERTY INGOT_PLAIN_SHADERS ${name})
    set_property(GLOBAL PROPERTY INGOT_SHADER_${name}_FILE "${file}")
    set_property(GLOBAL PROPERTY INGOT_SHADER_${name}_DEFINES ${shader_DEFINES})
    set_property(GLOBAL PROPERTY INGOT_SHADER_${name}_DEPENDS ${shader_DEPENDS})
  endif()
  ingot_vulkan_options(${shader_NEEDS} ${shader_DEFINES})
  set(output "${CMAKE_CURRENT_BINARY_DIR}/spirv/${name}.spv")
  add_custom_command(
    OUTPUT "${output}"
    COMMAND ${glslang_command} ${options} "${file}" -o "${output}"
    DEPENDS "${file}" ${shader_includes} ${shader_DEPENDS}
    VERBATIM)
  ingot_embed(ingot_vulkan ig_vk_spirv_${name} "${output}")
endfunction()

# After the last shader: writes shader_ids.h and shader_list.h.
function(ingot_vulkan_list_shaders)
  get_target_property(ids ingot_vulkan SHADER_IDS)
  get_target_property(entries ingot_vulkan SHADER_LIST)
  file(CONFIGURE OUTPUT "${INGOT_GENERATED}/shader_ids.h" CONTENT
       "#pragma once\ntypedef enum ig_vk_shader {\n${ids}    IG_VK_SHADER_COUNT\n} ig_vk_shader;\n")
  file(CONFIGURE OUTPUT "${INGOT_GENERATED}/shader_list.h" CONTENT "${entries}")
endfunction()
