# Makes a static and a shared library from one set of objects.

function(ingot_objects target)
  add_library(${target} OBJECT ${ARGN})
  target_link_libraries(${target} PRIVATE ingot_internal)
endfunction()

# Windows marks exports in the objects, where they would leak into programs that link the static
# library. So each DLL gets a list instead: those ingot_ functions that its own objects define.
function(ingot_export_by_list target)
  set(list "${CMAKE_CURRENT_BINARY_DIR}/${target}.def")
  add_custom_command(
    OUTPUT "${list}"
    COMMAND "${CMAKE_COMMAND}" "-DNM=${CMAKE_NM}" "-DLIBRARY=$<TARGET_FILE:${target}>"
            "-DOUTPUT=${list}" -P "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/Exports.cmake"
    DEPENDS ${target} "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/Exports.cmake"
    VERBATIM)
  target_sources(${target}_shared PRIVATE "${list}")
endfunction()

#   ingot_library(<target> <name> OBJECTS <group>... NEEDS <library>...)
#
# makes the static <target>, which is also ingot::<name>_static, and <target>_shared. ingot::<name>
# is the one that BUILD_SHARED_LIBS chooses, and in an installed package the shared one.
function(ingot_library target name)
  cmake_parse_arguments(PARSE_ARGV 2 library "" "" "OBJECTS;NEEDS")
  list(TRANSFORM library_OBJECTS REPLACE ".+" "$<TARGET_OBJECTS:\\0>")
  add_library(${target} STATIC ${library_OBJECTS})
  add_library(${target}_shared SHARED ${library_OBJECTS})
  foreach(each ${target} ${target}_shared)
    target_include_directories(${each} PUBLIC "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>")
    target_link_libraries(${each} PRIVATE ${library_NEEDS})
  endforeach()
  set_target_properties(${target} PROPERTIES EXPORT_NAME ${name}_static)
  set_target_properties(${target}_shared PROPERTIES EXPORT_NAME ${name} OUTPUT_NAME ${target}
                        VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
  if(WIN32)
    ingot_export_by_list(${target})
  elseif(NOT APPLE AND NOT "${INGOT_SANITIZE}${CMAKE_C_FLAGS}" MATCHES "address|undefined|thread|sanitize")
    target_link_options(${target}_shared PRIVATE LINKER:--no-undefined)
  endif()

  add_library(ingot::${name}_static ALIAS ${target})
  if(BUILD_SHARED_LIBS)
    add_library(ingot::${name} ALIAS ${target}_shared)
  else()
    add_library(ingot::${name} ALIAS ${target})
  endif()
endfunction()
