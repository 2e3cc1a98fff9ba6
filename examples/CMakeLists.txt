add_library(example_support STATIC support.c)
target_link_libraries(example_support PUBLIC ingot::core m)
add_library(example_pictures STATIC fashion.c png.c)
target_link_libraries(example_pictures PUBLIC example_support PRIVATE ZLIB::ZLIB)

foreach(name tutorial cartpole char_lstm host_arrays)
  add_executable(${name} ${name}.c)
  target_link_libraries(${name} PRIVATE example_support)
endforeach()
foreach(name fashion_cnn pipelined pca diffusion)
  add_executable(${name} ${name}.c)
  target_link_libraries(${name} PRIVATE example_pictures)
endforeach()
target_link_libraries(fashion_cnn PRIVATE ingot::ingot) # for saving and loading

# These two call the GPU's interface themselves, so they are built only where its library is found.
find_library(INGOT_VULKAN_LIBRARY NAMES vulkan libvulkan.so.1 vulkan-1)
find_library(INGOT_WEBGPU_LIBRARY wgpu_native HINTS "${INGOT_WEBGPU_HEADERS}/../lib")
foreach(api vulkan webgpu)
  string(TOUPPER "INGOT_${api}_LIBRARY" library)
  if(TARGET ingot_${api} AND ${library})
    add_executable(embed_${api} embed_${api}.c embedded.c)
    target_link_libraries(embed_${api} PRIVATE example_support ingot_${api}_headers "${${library}}")
  endif()
endforeach()

# Runs an example briefly on the CPU. It must end well, and on a line that matches `last`.
function(ingot_try_example name last)
  add_test(NAME example_${name} COMMAND "${CMAKE_COMMAND}" "-DLAST=${last}"
           "-DCOMMAND=${CMAKE_CROSSCOMPILING_EMULATOR};$<TARGET_FILE:${name}>;${ARGN}"
           -P "${CMAKE_CURRENT_SOURCE_DIR}/Try.cmake")
  set_tests_properties(example_${name} PROPERTIES ENVIRONMENT INGOT_DEVICE=cpu
                       SKIP_REGULAR_EXPRESSION "dataset-fashion-mnist")
endfunction()

if(INGOT_TESTS)
  ingot_try_example(tutorial "accuracy (0\\.9[5-9]|1\\.00)")
  ingot_try_example(host_arrays "noise 0\\.0")
  add_test(NAME example_usage COMMAND host_arrays --devcie cpu)
  set_tests_properties(example_usage PROPERTIES PASS_REGULAR_EXPRESSION "usage: host_arrays")
  ingot_try_example(pipelined "pipelined: accuracy 0\\.[78]" --pictures 1250)
  foreach(name embed_vulkan embed_webgpu)
    if(TARGET ${name})
      ingot_try_example(${name} "frames right 8 of 8")
    endif()
  endforeach()
  ingot_try_example(char_lstm "loss [0-3]\\." --steps 40 --hidden 32 --text "${PROJECT_SOURCE_DIR}/LICENSE")
  ingot_try_example(cartpole "balanced [1-5][0-9][0-9]\\." --rounds 20)
  ingot_try_example(fashion_cnn "accuracy 0\\.[6-9]" --pictures 1000 --epochs 2)
  ingot_try_example(pca "explained 0\\.8[4-6]" --pictures 1000)
  ingot_try_example(diffusion "loss 0\\.[0-5]" --pictures 100 --steps 20 --batch 4 --width 8 --rows 1 --turns 2)
endif()
