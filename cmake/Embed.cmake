# Embeds files in the library.
#
#   ingot_embed(<target> <symbol> <file>)
#
# defines `const unsigned char <symbol>[]`, aligned to 16 bytes and followed by a zero byte, and
# `const size_t <symbol>_size`. Call it in the folder that creates the target and the file.
#
# With INGOT_EMBED_FROM, the other build's copy is compiled, so nothing asks for the file to be made.

if(CMAKE_SCRIPT_MODE_FILE)
  file(READ "${FILE}" hex HEX)
  file(SIZE "${FILE}" size)
  string(REGEX REPLACE "(..)" "\\\\x\\1" escaped "${hex}")
  file(WRITE "${OUTPUT}" "#include <stddef.h>\n"
       "_Alignas(16) const unsigned char ${SYMBOL}[] = \"${escaped}\";\n"
       "const size_t ${SYMBOL}_size = ${size};\n")
  return()
endif()

function(ingot_embed target symbol file)
  set(output "${CMAKE_CURRENT_BINARY_DIR}/embedded/${symbol}.c")
  if(INGOT_EMBED_FROM)
    file(RELATIVE_PATH output "${PROJECT_BINARY_DIR}" "${output}")
    get_filename_component(output "${INGOT_EMBED_FROM}/${output}" ABSOLUTE BASE_DIR "${PROJECT_SOURCE_DIR}")
    if(NOT EXISTS "${output}")
      message(FATAL_ERROR "${output} is missing: finish that build first, or unset INGOT_EMBED_FROM.")
    endif()
  else()
    add_custom_command(
      OUTPUT "${output}"
      COMMAND "${CMAKE_COMMAND}" "-DFILE=${file}" "-DSYMBOL=${symbol}" "-DOUTPUT=${output}"
              -P "${CMAKE_CURRENT_FUNCTION_LIST_FILE}"
      DEPENDS "${file}"
      VERBATIM)
  endif()
  set_source_files_properties("${output}" PROPERTIES COMPILE_OPTIONS -Wno-overlength-strings)
  target_sources(${target} PRIVATE "${output}")
endfunction()
