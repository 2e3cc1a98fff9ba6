# The command sees the public headers alone, as any other program does. It links them statically,
# so that it is one file that runs from anywhere.
file(GLOB_RECURSE cli_sources CONFIGURE_DEPENDS *.c)
list(FILTER cli_sources EXCLUDE REGEX "/cli/platform/[a-z]+\\.c$")
add_executable(ingot_cli ${cli_sources} platform/${INGOT_PLATFORM}.c)
target_include_directories(ingot_cli PRIVATE .)
target_link_libraries(ingot_cli PRIVATE ingot::ingot_static PkgConfig::JANSSON m)
set_target_properties(ingot_cli PROPERTIES OUTPUT_NAME ingot
                                           RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")
if(WIN32)
  enable_language(RC)
  target_sources(ingot_cli PRIVATE platform/windows.rc)
  set_source_files_properties(platform/windows.rc PROPERTIES
                              OBJECT_DEPENDS "${CMAKE_CURRENT_SOURCE_DIR}/platform/windows.manifest")
endif()

# The command writes its own manual page and completions, from the tables that it parses by.
if(INGOT_INSTALL AND NOT WIN32 AND (NOT CMAKE_CROSSCOMPILING OR CMAKE_CROSSCOMPILING_EMULATOR))
  set(files "")
  foreach(kind man bash zsh fish)
    add_custom_command(OUTPUT ingot.${kind} COMMAND ingot_cli --generate ${kind} > ingot.${kind}
                       DEPENDS ingot_cli VERBATIM)
    list(APPEND files ingot.${kind})
  endforeach()
  add_custom_target(ingot_manual ALL DEPENDS ${files})
endif()
