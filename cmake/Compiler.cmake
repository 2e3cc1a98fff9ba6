# How Ingot's sources are compiled. All of it holds for this folder and those below, so a project
# that includes Ingot keeps its own flags.

if(MSVC OR NOT CMAKE_C_COMPILER_ID MATCHES "GNU|Clang|IntelLLVM")
  message(FATAL_ERROR "Ingot needs GCC or Clang, for their vector types. On Windows use MinGW-w64.")
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wpedantic -Wshadow -Wvla -Wstrict-prototypes
                    -Wno-missing-field-initializers $<$<C_COMPILER_ID:GNU>:-Wno-format-truncation>)
# A parent with no build type would otherwise get kernels that are many times slower.
if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES AND NOT CMAKE_C_FLAGS MATCHES "(^| )-O")
  add_compile_options(-O2)
endif()
# Checks for NaN and infinity must survive a parent's flags.
if(NOT PROJECT_IS_TOP_LEVEL)
  add_compile_options(-fno-fast-math)
endif()
if(INGOT_WERROR)
  add_compile_options(-Werror)
endif()
if(INGOT_SANITIZE)
  add_compile_options(-fsanitize=${INGOT_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${INGOT_SANITIZE})
endif()

# The folder of src/base, and the file of cli/platform, that this system uses.
set(INGOT_PLATFORM posix)
if(WIN32)
  set(INGOT_PLATFORM windows)
  add_compile_definitions(__USE_MINGW_ANSI_STDIO=1) # C99's printf, with %zu and %lld
  # Programs and DLLs then need none of the compiler's own, and get the stack that Linux gives.
  add_link_options(-static-libgcc LINKER:--stack,8388608)
endif()
