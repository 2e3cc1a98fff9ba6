# Compiles the shaders that ../shaders lists, and embeds them in the target ingot_vulkan.

set(glslang_command "${INGOT_GLSLANG}" --quiet "-I${PROJECT_SOURCE_DIR}/src"
                    "-I${CMAKE_CURRENT_SOURCE_DIR}/target")
file(GLOB_RECURSE target_includes CONFIGURE_DEPENDS target/*.glsl)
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
  execute_process(COMMAND ${glslang_command} ${options} "${CMAKE_CURRENT_SOURCE_DIR}/probe.comp"
                          -o "${CMAKE_CURRENT_BINARY_DIR}/spirv/probe.spv"
                  RESULT_VARIABLE failed OUTPUT_QUIET ERROR_QUIET)
  if(declared AND NOT failed)
    set(INGOT_VULKAN_${feature} ON PARENT_SCOPE)
    target_compile_definitions(ingot_vulkan PRIVATE IG_VK_${feature})
  endif()
endfunction()

# Appends the shader to `entries`, unless the tools are too old for it.
function(ingot_vulkan_compile name)
  ingot_get_shader(${name})
  foreach(feature IN LISTS shader_NEEDS)
    if(NOT INGOT_VULKAN_${feature})
      return()
    endif()
  endforeach()
  ingot_vulkan_options(${shader_NEEDS} ${shader_DEFINES})
  set(output "${CMAKE_CURRENT_BINARY_DIR}/spirv/${name}.spv")
  add_custom_command(
    OUTPUT "${output}"
    COMMAND ${glslang_command} ${options} "${shader_FILE}" -o "${output}"
    DEPENDS ${shader_DEPENDS} ${target_includes}
    VERBATIM)
  ingot_embed(ingot_vulkan ig_vk_spirv_${name} "${output}")
  set(entries "${entries}IG_VK_SHADER_ENTRY(${name})\n" PARENT_SCOPE)
endfunction()

# After the probes. Also writes shader_list.h.
function(ingot_vulkan_compile_all)
  set(entries "")
  get_property(shaders GLOBAL PROPERTY INGOT_SHADERS)
  foreach(name IN LISTS shaders)
    ingot_vulkan_compile(${name})
  endforeach()
  file(CONFIGURE OUTPUT "${INGOT_GENERATED}/shader_list.h" CONTENT "${entries}")
endfunction()
