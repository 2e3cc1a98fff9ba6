# A script that CPack runs on the staged files: puts three of them where Debian looks.
if(NOT CPACK_GENERATOR STREQUAL "DEB")
  return()
endif()

set(share "${CPACK_TEMPORARY_DIRECTORY}${CPACK_PACKAGING_INSTALL_PREFIX}/share")
file(COPY_FILE "${CPACK_RESOURCE_FILE_LICENSE}" "${share}/doc/ingot/copyright")
if(EXISTS "${share}/man/man1/ingot.1")
  execute_process(COMMAND gzip -9 --no-name "${share}/man/man1/ingot.1" COMMAND_ERROR_IS_FATAL ANY)
  file(RENAME "${share}/zsh/site-functions" "${share}/zsh/vendor-completions")
endif()
