# The command sees the public headers alone, as any other program does.
file(GLOB cli_sources CONFIGURE_DEPENDS *.c bench/*.c commands/*.c)
add_executable(ingot_cli ${cli_sources})
target_include_directories(ingot_cli PRIVATE .)
target_link_libraries(ingot_cli PRIVATE ingot::ingot PkgConfig::JANSSON m)
set_target_properties(ingot_cli PROPERTIES OUTPUT_NAME ingot
                                           RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")
