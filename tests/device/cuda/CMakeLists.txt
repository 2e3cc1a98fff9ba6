# The cuda back end's host code, over a mock driver, so that it is tested without a GPU.

# Asked for by path, it then answers to the driver's name.
add_library(mock_cuda SHARED mock_driver.c mock_cudnn.c)
set_target_properties(mock_cuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1 C_VISIBILITY_PRESET default
                      LIBRARY_OUTPUT_DIRECTORY mock)

add_executable(test_cuda_host test_cuda_host.c)
add_dependencies(test_cuda_host mock_cuda)
target_link_libraries(test_cuda_host PRIVATE ingot_test_support)
target_compile_definitions(test_cuda_host PRIVATE "MOCK_LIBRARY=\"$<TARGET_FILE:mock_cuda>\"")
foreach(target mock_cuda test_cuda_host)
  target_include_directories(${target} SYSTEM PRIVATE "${INGOT_CUDA_INCLUDE}")
endforeach()

# An empty file, first on the search path, keeps a real driver from loading.
file(CONFIGURE OUTPUT no_driver/libcuda.so.1 CONTENT "")
add_test(NAME test_cuda_host COMMAND test_cuda_host)
set_tests_properties(test_cuda_host PROPERTIES
                     ENVIRONMENT "LD_LIBRARY_PATH=${CMAKE_CURRENT_BINARY_DIR}/no_driver")
