add_library(ingot_cpu OBJECT backend.c program.c queue.c sets.c)
ingot_add_backend(CPU ingot_cpu)

list(TRANSFORM INGOT_KERNEL_FILES REPLACE ".+" "#include \"\\0\"\n" OUTPUT_VARIABLE includes)
string(JOIN "" includes ${includes})
file(CONFIGURE OUTPUT "${INGOT_GENERATED}/cpu_kernel_files.h" CONTENT "${includes}")

# Compiles simd/ for one instruction set, with the compiler's options for that set.
function(ingot_cpu_set name)
  set(target ingot_cpu_${name})
  add_library(${target} OBJECT simd/attention.c simd/attention_backward.c simd/attention_blocks.c
              simd/convolution.c simd/kernels_any.c simd/kernels_f32.c simd/launches.c simd/matmul.c
              simd/matmul_block.c simd/matmul_thin.c simd/own_kernels.c simd/pack.c simd/paged.c
              simd/grouped.c simd/thin.c simd/tiles.c)
  target_compile_definitions(${target} PRIVATE IG_SET=${name})
  # -O3 doubles the time to compile this code, whose loops are already vectors, and gains nothing.
  target_compile_options(${target} PRIVATE ${ARGN} -ffp-contract=fast -fno-math-errno
                         $<$<CONFIG:Release>:-O2>)
  if(INGOT_SANITIZE MATCHES "address")
    # These checks keep vectors out of registers. A bad access still meets the address sanitizer.
    target_compile_options(${target} PRIVATE -fno-sanitize-address-use-after-scope
                           -fno-sanitize=null,pointer-overflow,object-size,nonnull-attribute)
  endif()
  ingot_add_backend(CPU ${target})
  string(TOUPPER ${name} name)
  target_compile_definitions(ingot_cpu PRIVATE IG_HAVE_${name})
endfunction()

if(INGOT_SANITIZE) # these two are then slow to compile
  set_source_files_properties(simd/kernels_any.c simd/kernels_f32.c PROPERTIES COMPILE_OPTIONS -O1)
endif()

include(CheckCCompilerFlag)
ingot_cpu_set(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  if(WIN32 AND CMAKE_C_COMPILER_ID STREQUAL GNU)
    # GCC aligns Windows' stack to 16 bytes only, yet spills wider vectors with moves that fault
    # unless aligned (its bug 54412). This has the assembler write the moves that do not.
    set(INGOT_SPILLS -Wa,-muse-unaligned-vector-move)
    check_c_compiler_flag(${INGOT_SPILLS} INGOT_UNALIGNED_MOVES)
    if(NOT INGOT_UNALIGNED_MOVES)
      message(WARNING "Building without AVX, which with MinGW's GCC needs binutils 2.38 or later.")
      return()
    endif()
  endif()
  ingot_cpu_set(avx2 -mavx2 -mfma -mf16c ${INGOT_SPILLS})
  if(NOT INGOT_SANITIZE) # the same sources, and slow to compile with sanitizers
    ingot_cpu_set(avx512 -mavx512f -mavx512vl -mavx512bw -mavx512dq -mfma -mf16c ${INGOT_SPILLS})
    # A compiler that knows this option comes with an assembler for bf16 dot products and AMX.
    check_c_compiler_flag(-mamx-bf16 INGOT_BF16_INSTRUCTIONS)
    if(INGOT_BF16_INSTRUCTIONS)
      target_sources(ingot_cpu_avx512 PRIVATE simd/amx.c simd/kernels_bf16.c simd/pairs.c)
      target_compile_definitions(ingot_cpu_avx512 PRIVATE IG_PAIRS)
      target_compile_definitions(ingot_cpu PRIVATE IG_HAVE_PAIRS)
    endif()
  endif()
endif()
