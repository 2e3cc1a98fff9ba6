find_program(INGOT_GLSLANG NAMES glslang glslangValidator NAMES_PER_DIR
             HINTS "${INGOT_TOOLS}/vulkan/bin" "$ENV{VULKAN_SDK}/bin")
get_filename_component(glslang_folder "${INGOT_GLSLANG}" DIRECTORY)
find_path(INGOT_VULKAN_HEADERS vulkan/vulkan_core.h HINTS "${glslang_folder}/../include")
if(NOT INGOT_GLSLANG OR NOT INGOT_VULKAN_HEADERS)
  message(WARNING "Building without the Vulkan back end, which needs glslang and the Vulkan headers: "
                  "run `make setup`, or install glslang-tools and libvulkan-dev.")
  return()
endif()

# Only Vulkan's own folders go on the include path: a conda prefix also holds a zlib.h and others
# that do not match the system's libraries.
set(own_headers "${CMAKE_CURRENT_BINARY_DIR}/include")
file(MAKE_DIRECTORY "${own_headers}")
foreach(folder vulkan vk_video)
  if(EXISTS "${INGOT_VULKAN_HEADERS}/${folder}")
    file(CREATE_LINK "${INGOT_VULKAN_HEADERS}/${folder}" "${own_headers}/${folder}" SYMBOLIC)
  endif()
endforeach()

add_subdirectory(../shaders "${PROJECT_BINARY_DIR}/src/device/shaders")

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(ingot_vulkan OBJECT ${sources})
add_library(ingot_vulkan_headers INTERFACE)
target_include_directories(ingot_vulkan_headers SYSTEM INTERFACE "${own_headers}")
target_link_libraries(ingot_vulkan PRIVATE ingot_vulkan_headers)
ingot_add_backend(VULKAN ingot_vulkan)
if(INGOT_TESTS)
  target_compile_definitions(ingot_core INTERFACE $<BUILD_INTERFACE:IG_HAVE_VULKAN>)
endif()

include(Shaders.cmake)
ingot_vulkan_probe(MATRIX_F16 VK_KHR_cooperative_matrix)
ingot_vulkan_probe(MATRIX_BF16 VK_KHR_shader_bfloat16)
ingot_vulkan_probe(MATRIX_NV2 VK_NV_cooperative_matrix2)
if(NOT INGOT_VULKAN_MATRIX_F16 OR NOT INGOT_VULKAN_MATRIX_BF16)
  message(WARNING "${INGOT_GLSLANG} or the headers in ${INGOT_VULKAN_HEADERS} are too old for cooperative "
                  "matrices in f16 or bf16, so Vulkan will not use a GPU's matrix units in full and will train "
                  "several times slower. Install glslang 15.3 and Vulkan headers 1.4.311 or later (`make setup` "
                  "takes them from conda-forge), then build in a fresh folder.")
endif()

ingot_vulkan_compile_all()

if(INGOT_TESTS AND CMAKE_SYSTEM_NAME STREQUAL Linux)
  enable_testing()
  add_subdirectory("${PROJECT_SOURCE_DIR}/tests/device/vulkan" "${PROJECT_BINARY_DIR}/tests/vulkan")
endif()
