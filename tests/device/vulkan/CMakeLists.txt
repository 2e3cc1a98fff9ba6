# The tests that need the Vulkan back end's headers.

foreach(name test_vulkan_hazard test_vulkan_heaps test_vulkan_listing test_vulkan_shaders test_vulkan_verdict)
  add_executable(${name} ${name}.c)
  target_link_libraries(${name} PRIVATE ingot_test_support)
  target_include_directories(${name} SYSTEM PRIVATE "${own_headers}")
  add_test(NAME ${name} COMMAND ${name})
endforeach()

# For scripts/amd-registers.sh.
add_executable(compile_shaders compile_shaders.c)
target_link_libraries(compile_shaders PRIVATE ingot_test_support ingot_vulkan_headers)

# A program that links this finds it under the real loader's name.
add_library(mock_vulkan SHARED mock_loader.c)
set_target_properties(mock_vulkan PROPERTIES OUTPUT_NAME vulkan SOVERSION 1 C_VISIBILITY_PRESET default
                      LIBRARY_OUTPUT_DIRECTORY mock)
target_include_directories(mock_vulkan SYSTEM PRIVATE "${own_headers}")
target_link_libraries(test_vulkan_listing PRIVATE mock_vulkan)
target_link_options(test_vulkan_listing PRIVATE LINKER:--disable-new-dtags) # ahead of LD_LIBRARY_PATH
set_tests_properties(test_vulkan_listing PROPERTIES ENVIRONMENT CUDA_VISIBLE_DEVICES=-1)
