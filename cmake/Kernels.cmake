# Finds the one-source kernels and reads their ARGS, for the back ends to compile.
#
#   INGOT_KERNEL_FILES            the .k files that every back end compiles, relative to src/
#   INGOT_KERNEL_HEADERS          the headers that those files include
#   INGOT_KERNELS                 their kernels' names, in the order of ig_kernel_id
#   INGOT_MATRIX_KERNEL_FILES, INGOT_MATRIX_KERNEL_HEADERS, INGOT_MATRIX_KERNELS
#                                 the same of the matrix kernels, which come after the others
#   INGOT_KERNELS_IN_<file>       the kernels of one file
#   INGOT_KERNEL_<name>_FILE      the file of one kernel
#   INGOT_KERNEL_<name>_TENSORS   the names of its tensors, and _SCALARS of its scalars
#
# It also writes kernel_ids.h, kernel_list.h and matrix_kernel_list.h into INGOT_GENERATED.

set(INGOT_GENERATED "${PROJECT_BINARY_DIR}/generated")
file(GLOB_RECURSE kernel_files CONFIGURE_DEPENDS RELATIVE "${PROJECT_SOURCE_DIR}/src"
     "${PROJECT_SOURCE_DIR}/src/*.k")

# Sets `tensors`, `scalars` and `access` from the fields of one ARGS, which "|" separates.
function(ingot_read_fields kernel fields)
  set(tensors "")
  set(scalars "")
  set(access "")
  string(REPLACE "|" ";" fields "${fields}")
  foreach(field IN LISTS fields)
    string(REGEX MATCHALL "[A-Za-z0-9_]+" names "${field}")
    list(POP_FRONT names type)
    if(field MATCHES "[[*]")
      message(FATAL_ERROR "ARGS(${kernel}) cannot hold an array or a pointer: ${field}")
    elseif(type MATCHES "^(uint|int|float)$")
      list(APPEND scalars ${names})
    elseif(type MATCHES "^(r)eads$|^(w)rites$|^(u)pdates$" AND NOT scalars)
      list(LENGTH names count)
      string(REPEAT "${CMAKE_MATCH_1}${CMAKE_MATCH_2}${CMAKE_MATCH_3}" ${count} letters)
      string(APPEND access "${letters}")
      list(APPEND tensors ${names})
    elseif(type)
      message(FATAL_ERROR "ARGS(${kernel}) must list tensors, then 32-bit scalars: ${field}")
    endif()
  endforeach()
  set(tensors "${tensors}" PARENT_SCOPE)
  set(scalars "${scalars}" PARENT_SCOPE)
  set(access "${access}" PARENT_SCOPE)
endfunction()

foreach(file IN LISTS kernel_files)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "src/${file}")
  file(READ "${PROJECT_SOURCE_DIR}/src/${file}" text)
  string(REGEX REPLACE "//[^\n]*" "" text "${text}")
  string(REPLACE ";" "|" text "${text}")

  set(kind KERNEL)
  if(text MATCHES "#ifdef MATRIX_KERNEL")
    set(kind MATRIX_KERNEL)
  endif()
  list(APPEND INGOT_${kind}_FILES ${file})

  string(REGEX MATCHALL "#include \"[^\"]+" includes "${text}")
  list(TRANSFORM includes REPLACE "#include \"" "${PROJECT_SOURCE_DIR}/src/")
  list(APPEND INGOT_${kind}_HEADERS ${includes})

  string(REGEX MATCHALL "ARGS\\([a-z0-9_]+\\) {[^}]*}" structs "${text}")
  foreach(struct IN LISTS structs)
    string(REGEX MATCH "\\(([a-z0-9_]+)\\) {([^}]*)}" unused "${struct}")
    set(kernel "${CMAKE_MATCH_1}")
    ingot_read_fields(${kernel} "${CMAKE_MATCH_2}")
    list(APPEND INGOT_${kind}S ${kernel})
    list(APPEND INGOT_KERNELS_IN_${file} ${kernel})
    set(INGOT_KERNEL_${kernel}_FILE "${file}")
    set(INGOT_KERNEL_${kernel}_TENSORS "${tensors}")
    set(INGOT_KERNEL_${kernel}_SCALARS "${scalars}")
    list(LENGTH tensors tensor_count)
    list(LENGTH scalars scalar_count)
    string(APPEND ${kind}_ids "    IG_KERNEL_${kernel},\n")
    string(APPEND ${kind}_entries
           "IG_KERNEL_ENTRY(${kernel}, \"src/${file}\", \"${access}\", ${tensor_count}, ${scalar_count})\n")
  endforeach()
endforeach()
# Other headers include these two.
list(APPEND INGOT_KERNEL_HEADERS "${PROJECT_SOURCE_DIR}/src/device/kernel_math.h")
list(APPEND INGOT_MATRIX_KERNEL_HEADERS "${PROJECT_SOURCE_DIR}/src/device/kernel_matrices.h")
list(REMOVE_DUPLICATES INGOT_KERNEL_HEADERS)

list(GET INGOT_MATRIX_KERNELS 0 first)
file(CONFIGURE OUTPUT "${INGOT_GENERATED}/kernel_ids.h" CONTENT "#pragma once
typedef enum ig_kernel_id {\n${KERNEL_ids}${MATRIX_KERNEL_ids}    IG_KERNEL_COUNT\n} ig_kernel_id;
#define IG_FIRST_MATRIX_KERNEL IG_KERNEL_${first}\n")
file(CONFIGURE OUTPUT "${INGOT_GENERATED}/kernel_list.h" CONTENT "${KERNEL_entries}")
file(CONFIGURE OUTPUT "${INGOT_GENERATED}/matrix_kernel_list.h" CONTENT "${MATRIX_KERNEL_entries}")
