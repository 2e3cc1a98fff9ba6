# CPack's packages: an archive everywhere, and a .deb on Debian and its kin.

set(CPACK_PACKAGE_VENDOR "The Ingot project")
set(CPACK_PACKAGE_CONTACT "The Ingot project" CACHE STRING "Who the packages name as their maintainer")
set(CPACK_PACKAGE_DESCRIPTION
    "Ingot is a C library and a command that train and run neural networks on
the CPU, through Vulkan and through CUDA, with no Python. This package has
the command, the shared and static libraries and their headers.")
set(CPACK_RESOURCE_FILE_LICENSE "${PROJECT_SOURCE_DIR}/LICENSE")
set(CPACK_PACKAGE_DIRECTORY "${PROJECT_BINARY_DIR}/packages")
string(TOLOWER "ingot-${PROJECT_VERSION}-${CMAKE_SYSTEM_NAME}-${CMAKE_SYSTEM_PROCESSOR}"
       CPACK_PACKAGE_FILE_NAME)
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_SOURCE_GENERATOR "")

set(CPACK_GENERATOR TGZ)
if(WIN32)
  set(CPACK_GENERATOR ZIP)
elseif(NOT CMAKE_CROSSCOMPILING AND EXISTS /etc/debian_version)
  list(APPEND CPACK_GENERATOR DEB)
endif()

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
# What is linked is read from the binaries. What they open at run time can be done without.
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
set(recommended "")
if(NOT INGOT_CORE_ONLY)
  list(APPEND recommended "libcurl4 | libcurl3-gnutls" ca-certificates)
  set(CPACK_DEBIAN_PACKAGE_SUGGESTS "libjansson-dev, libpcre2-dev, libutf8proc-dev, zlib1g-dev")
endif()
if(TARGET ingot_vulkan)
  list(APPEND recommended libvulkan1)
endif()
list(JOIN recommended ", " CPACK_DEBIAN_PACKAGE_RECOMMENDS)
set(CPACK_PRE_BUILD_SCRIPTS "${CMAKE_CURRENT_LIST_DIR}/DebianLayout.cmake")

include(CPack)
