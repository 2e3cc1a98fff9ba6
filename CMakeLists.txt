cmake_minimum_required(VERSION 3.20)
project(ingot VERSION 0.1.0 LANGUAGES C)

option(INGOT_VULKAN "Build the Vulkan back end if glslang is found" ON)
option(INGOT_CUDA "Build the CUDA back end if nvcc is found" ON)
option(INGOT_TESTS "Build the tests and benchmarks" OFF)
option(INGOT_WERROR "Treat warnings as errors" OFF)
set(INGOT_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wpedantic -Wshadow -Wvla -Wstrict-prototypes
                    -Wno-missing-field-initializers $<$<C_COMPILER_ID:GNU>:-Wno-format-truncation>)
if(INGOT_WERROR)
  add_compile_options(-Werror)
endif()
if(INGOT_SANITIZE)
  add_compile_options(-fsanitize=${INGOT_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${INGOT_SANITIZE})
endif()

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(ZLIB REQUIRED)
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson)
pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET libpcre2-8)
pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)
pkg_check_modules(CURL REQUIRED libcurl) # its headers; the library is opened at run time

include(cmake/Embed.cmake)
include(cmake/Kernels.cmake)

# What the library's own sources, and the tests of them, compile with.
add_library(ingot_internal INTERFACE)
target_include_directories(ingot_internal INTERFACE include src "${INGOT_GENERATED}")
target_link_libraries(ingot_internal INTERFACE Threads::Threads m ${CMAKE_DL_LIBS})

# ingot::core is tensors, layers and training. It needs no text or network library.
file(GLOB core_sources CONFIGURE_DEPENDS
     src/base/*.c src/device/*.c src/graph/*.c src/ops/*.c src/nn/*.c)
add_library(ingot_core STATIC ${core_sources})
add_library(ingot::core ALIAS ingot_core)
target_include_directories(ingot_core PUBLIC include)
target_link_libraries(ingot_core PRIVATE ingot_internal)

# Adds a back end's object library to the core.
function(ingot_add_backend name target)
  target_link_libraries(${target} PRIVATE ingot_internal)
  target_link_libraries(ingot_core PRIVATE ${target})
  target_compile_definitions(ingot_core PRIVATE IG_HAVE_${name})
endfunction()

add_subdirectory(src/device/cpu)
if(INGOT_VULKAN)
  add_subdirectory(src/device/vulkan)
endif()
if(INGOT_CUDA)
  add_subdirectory(src/device/cuda)
endif()

# ingot::ingot adds files, the hub, text and language models.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/formats/*.c src/text/*.c src/lm/*.c)
add_library(ingot STATIC ${sources})
add_library(ingot::ingot ALIAS ingot)
target_include_directories(ingot PRIVATE ${CURL_INCLUDE_DIRS})
target_link_libraries(ingot PUBLIC ingot_core
                      PRIVATE ingot_internal PkgConfig::JANSSON PkgConfig::PCRE2 PkgConfig::UTF8PROC ZLIB::ZLIB)

add_subdirectory(cli)

enable_testing()
add_subdirectory(examples)

if(INGOT_TESTS)
  add_subdirectory(tests)
  add_subdirectory(bench)
endif()
