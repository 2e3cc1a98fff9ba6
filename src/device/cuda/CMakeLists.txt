# The cuda back end. It needs the toolkit's nvcc and headers to build, and links nothing of it.
find_program(INGOT_NVCC nvcc HINTS "${CUDAToolkit_ROOT}" ENV CUDA_PATH ENV CUDA_HOME
             PATHS /usr/local/cuda /opt/cuda PATH_SUFFIXES bin)
if(NOT INGOT_NVCC)
  message(STATUS "No cuda back end: nvcc was not found. It comes with NVIDIA's CUDA toolkit.")
  return()
endif()

execute_process(COMMAND "${INGOT_NVCC}" --version OUTPUT_VARIABLE version)
string(REGEX MATCH "release ([0-9.]+)" unused "${version}")
if(NOT CMAKE_MATCH_1 OR CMAKE_MATCH_1 VERSION_LESS 12.4)
  message(STATUS "No cuda back end: it needs CUDA 12.4 or later, and ${INGOT_NVCC} is older.")
  return()
endif()

file(REAL_PATH "${INGOT_NVCC}" toolkit)
get_filename_component(toolkit "${toolkit}/../.." ABSOLUTE)
file(GLOB toolkit_targets "${toolkit}/targets/*")
find_path(INGOT_CUDA_INCLUDE cublasLt.h HINTS "${toolkit}" ${toolkit_targets} PATH_SUFFIXES include)
if(NOT INGOT_CUDA_INCLUDE)
  message(STATUS "No cuda back end: cublasLt.h was not found. Install cuBLAS's headers.")
  return()
endif()

set(INGOT_CUDA_ARCHITECTURES "80;90" CACHE STRING
    "Compute capabilities that get machine code; the driver compiles PTX for the others")

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(ingot_cuda OBJECT ${sources})
target_include_directories(ingot_cuda SYSTEM PRIVATE "${INGOT_CUDA_INCLUDE}")
target_include_directories(ingot_cuda PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")
target_compile_definitions(ingot_cuda PRIVATE "IG_CUDA_TOOLKIT=\"${toolkit}\"")
ingot_add_backend(CUDA ingot_cuda)

# Embeds `source` as the fat binary ig_cuda_image_<name>. Further arguments go to nvcc.
function(ingot_cuda_image name source)
  set(image "${CMAKE_CURRENT_BINARY_DIR}/${name}.fatbin")
  add_custom_command(
    OUTPUT "${image}"
    COMMAND "${INGOT_NVCC}" -x cu -fatbin -std=c++17 -prec-div=false -prec-sqrt=false
            -Xfatbin -compress-all "-I${PROJECT_SOURCE_DIR}/include" "-I${PROJECT_SOURCE_DIR}/src"
            ${ARGN} -MD -MF "${image}.d" -o "${image}" "${source}"
    DEPENDS "${source}"
    DEPFILE "${image}.d"
    COMMENT "Compiling ${name} for CUDA"
    VERBATIM)
  ingot_embed(ingot_cuda ig_cuda_image_${name} "${image}")
endfunction()

# One pass of the compiler's front end serves every architecture.
function(ingot_cuda_targets variable architectures)
  list(TRANSFORM architectures PREPEND sm_)
  list(JOIN architectures , codes)
  string(REGEX REPLACE ",$" "" codes "compute_80,${codes}")
  set(${variable} -gencode "arch=compute_80,code=\"${codes}\"" PARENT_SCOPE)
endfunction()

ingot_cuda_targets(portable "${INGOT_CUDA_ARCHITECTURES}")
set(kernels "${CMAKE_CURRENT_SOURCE_DIR}/kernels")
ingot_cuda_image(support "${kernels}/support.cu" ${portable})
ingot_cuda_image(condition "${kernels}/condition.cu" ${portable})

# Hopper gets attention and convolution through wgmma, which only its own target has.
set(others ${INGOT_CUDA_ARCHITECTURES})
list(REMOVE_ITEM others 90)
ingot_cuda_targets(attention "${others}")
if(90 IN_LIST INGOT_CUDA_ARCHITECTURES)
  list(APPEND attention -gencode arch=compute_90a,code=sm_90a)
  ingot_cuda_image(matmul "${kernels}/matmul.cu" -gencode arch=compute_90a,code=sm_90a)
endif()
target_compile_definitions(ingot_cuda PRIVATE
                           "IG_CUDA_HOPPER=$<IN_LIST:90,${INGOT_CUDA_ARCHITECTURES}>")
ingot_cuda_image(attention "${kernels}/attention.cu" ${attention})
ingot_cuda_image(paged "${kernels}/paged.cu" ${attention})
ingot_cuda_image(matmul_grouped "${kernels}/matmul_grouped.cu" ${attention})
ingot_cuda_image(thin "${kernels}/thin.cu" ${attention})
ingot_cuda_image(convolution "${kernels}/convolution.cu" ${attention})

# Options for single files. Prefetching costs registers, so only rows of logits get it.
set(options_of_ops_cross_entropy_k -DIG_CUDA_LONG_ROWS)
# These have kernels that mostly write, or whose few lanes each write much.
foreach(name activation arithmetic copy gather norm)
  set(options_of_ops_${name}_k -DIG_CUDA_PAIRED_STORES)
endforeach()
# Eight registers fewer let all of norm_backward's groups run at once.
list(APPEND options_of_ops_norm_k -maxrregcount=80)

# The kernels of decoding, which on Hopper start before the last one has ended.
foreach(name activation arithmetic draws gather ids norm paged rope)
  set(targets_of_ops_${name}_k ${attention})
endforeach()

# The conversion to FP8 is an instruction from Ada on, and no older GPU loads these kernels.
set(targets_of_ops_fp8_k -gencode arch=compute_89,code=compute_89)
foreach(architecture IN LISTS INGOT_CUDA_ARCHITECTURES)
  if(architecture GREATER_EQUAL 89)
    list(APPEND targets_of_ops_fp8_k -gencode arch=compute_89,code=sm_${architecture})
  endif()
endforeach()

set(declarations "")
set(entries "")
foreach(file IN LISTS INGOT_KERNEL_FILES)
  string(MAKE_C_IDENTIFIER "${file}" name)
  if(NOT targets_of_${name})
    set(targets_of_${name} ${portable})
  endif()
  ingot_cuda_image(${name} "${PROJECT_SOURCE_DIR}/src/${file}" ${targets_of_${name}}
                   -include "${kernels}/prelude.cuh" ${options_of_${name}})
  string(APPEND declarations "extern const unsigned char ig_cuda_image_${name}[];\n")
  foreach(kernel IN LISTS INGOT_KERNELS_IN_${file})
    string(APPEND entries "    [IG_KERNEL_${kernel}] = ig_cuda_image_${name},\n")
  endforeach()
endforeach()
file(CONFIGURE OUTPUT kernel_images.h CONTENT
     "${declarations}static const unsigned char *const kernel_images[] = {\n${entries}};\n")

set(declarations "")
set(entries "")
foreach(file IN LISTS INGOT_MATRIX_KERNEL_FILES)
  string(MAKE_C_IDENTIFIER "${file}" name)
  foreach(type bf16 f16)
    ingot_cuda_image(${name}_${type} "${PROJECT_SOURCE_DIR}/src/${file}" ${attention}
                     -DELEMENT=${type} -include "${kernels}/matrix_prelude.cuh")
    string(APPEND declarations "extern const unsigned char ig_cuda_image_${name}_${type}[];\n")
  endforeach()
  foreach(kernel IN LISTS INGOT_KERNELS_IN_${file})
    string(APPEND entries "    {ig_cuda_image_${name}_bf16, ig_cuda_image_${name}_f16},\n")
  endforeach()
endforeach()
file(CONFIGURE OUTPUT matrix_images.h CONTENT
     "${declarations}static const unsigned char *const matrix_images[][2] = {\n${entries}};\n")

if(INGOT_TESTS)
  enable_testing()
  add_subdirectory("${PROJECT_SOURCE_DIR}/tests/device/cuda" "${PROJECT_BINARY_DIR}/tests/cuda")
endif()
