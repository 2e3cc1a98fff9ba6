# tests/<area>/test_<name>.c is the program test_<name>. The other C files of an area are its helpers.
pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

file(GLOB support CONFIGURE_DEPENDS support/*.c)
add_library(ingot_test_support STATIC ${support})
target_include_directories(ingot_test_support PUBLIC .)
target_link_libraries(ingot_test_support PUBLIC ingot_core ingot_internal PkgConfig::CMOCKA
                      $<TARGET_NAME_IF_EXISTS:ingot_vulkan_headers> $<TARGET_NAME_IF_EXISTS:ingot_webgpu_headers>)

# These fork, serve on sockets or wrap the C library's calls, so Windows goes without them.
set(posix_only "/(fake_hub|test_hub)\\.c$")
if(WIN32)
  target_compile_options(ingot_test_support PUBLIC "SHELL:-include support/mingw.h")
  # cmocka declares print_error with a printf that lacks %zu, though it is built with one that has it.
  set_source_files_properties(text/test_cases.c PROPERTIES COMPILE_OPTIONS -Wno-format)
endif()

file(GLOB areas CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" */test_*.c)
list(TRANSFORM areas REPLACE "/.*" "")
list(REMOVE_DUPLICATES areas)
if(NOT CMAKE_SYSTEM_NAME STREQUAL Linux)
  list(REMOVE_ITEM areas failures) # it needs the linker's --wrap and glibc's backtrace
endif()
foreach(area IN LISTS areas)
  file(GLOB tests CONFIGURE_DEPENDS ${area}/test_*.c)
  file(GLOB helpers CONFIGURE_DEPENDS ${area}/*.c)
  list(REMOVE_ITEM helpers ${tests})
  if(WIN32)
    list(FILTER tests EXCLUDE REGEX "${posix_only}")
    list(FILTER helpers EXCLUDE REGEX "${posix_only}")
  endif()
  set(libraries ingot_test_support)
  if(area MATCHES "^(formats|fuzz|text|lm|failures)$")
    list(APPEND libraries ingot PkgConfig::JANSSON ZLIB::ZLIB)
  endif()
  if(helpers)
    add_library(${area}_helpers STATIC ${helpers})
    target_link_libraries(${area}_helpers PUBLIC ${libraries})
    set(libraries ${area}_helpers)
  endif()
  foreach(source IN LISTS tests)
    get_filename_component(name "${source}" NAME_WE)
    add_executable(${name} "${source}")
    target_link_libraries(${name} PRIVATE ${libraries})
    if(NOT name STREQUAL test_ops)
      add_test(NAME ${name} COMMAND ${name} WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}")
    endif()
  endforeach()
endforeach()

if(TARGET failures_helpers)
  target_link_libraries(failures_helpers PUBLIC text_helpers)
  target_link_options(failures_helpers PUBLIC LINKER:--wrap=calloc,--wrap=realloc,--wrap=fsync)
endif()

# Three tests again, with the cpu back end's code for AMX running on a model of its instructions.
if(INGOT_BF16_INSTRUCTIONS AND CMAKE_SYSTEM_NAME STREQUAL Linux)
  add_library(amx_model OBJECT device/amx/tiles.c ../src/device/cpu/simd/amx.c)
  target_compile_definitions(amx_model PRIVATE IG_SET=avx512)
  target_link_libraries(amx_model PUBLIC device_helpers)
  target_link_options(amx_model PUBLIC LINKER:--wrap=main,--wrap=ig_cpu_bf16_of)
  set_source_files_properties(../src/device/cpu/simd/amx.c PROPERTIES COMPILE_OPTIONS
                              "-mavx512f;-include;${CMAKE_CURRENT_SOURCE_DIR}/device/amx/tiles.h")
  foreach(name test_cpu test_fused_matmul test_matmul)
    add_executable(${name}_amx device/${name}.c)
    target_link_libraries(${name}_amx PRIVATE amx_model)
    add_test(NAME ${name}_amx COMMAND ${name}_amx)
    set_tests_properties(${name}_amx PROPERTIES SKIP_RETURN_CODE 77)
  endforeach()
endif()

# The fuzz targets hold the command's parser too. scripts/fuzz.sh builds them for libFuzzer.
target_sources(fuzz_helpers PRIVATE ../cli/flags.c ../cli/parse.c)
target_include_directories(fuzz_helpers PRIVATE ../cli)
if(INGOT_SANITIZE MATCHES fuzzer)
  add_executable(fuzzer fuzz/libfuzzer.c)
  target_link_libraries(fuzzer PRIVATE fuzz_helpers -fsanitize=fuzzer)
endif()

# The op table is long, so it runs in parts.
foreach(part RANGE 1 4)
  add_test(NAME test_ops_${part} COMMAND test_ops)
  set_tests_properties(test_ops_${part} PROPERTIES ENVIRONMENT INGOT_TEST_SHARD=${part}/4)
endforeach()

# What the parity tests need beyond the command.
add_executable(parity_gradients parity/gradients.c)
target_link_libraries(parity_gradients PRIVATE ingot::ingot PkgConfig::JANSSON)
file(GLOB dump_sources CONFIGURE_DEPENDS parity/dump/*.c)
add_executable(parity_dump ${dump_sources})
target_link_libraries(parity_dump PRIVATE ops_helpers PkgConfig::JANSSON)

# tests/install builds this outside the checkout. Naming it here gives editors and lint its options.
add_executable(outside_program EXCLUDE_FROM_ALL install/program/train.c)
target_link_libraries(outside_program PRIVATE ingot::ingot)
