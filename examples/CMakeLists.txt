add_library(example_support STATIC support.c fashion.c)
target_link_libraries(example_support PUBLIC ingot::core m PRIVATE ZLIB::ZLIB)

foreach(name tutorial fashion_cnn char_lstm pipelined)
  add_executable(${name} ${name}.c)
  target_link_libraries(${name} PRIVATE example_support)
endforeach()
target_link_libraries(fashion_cnn PRIVATE ingot::ingot) # for saving and loading

if(INGOT_TESTS)
  add_test(NAME example_tutorial COMMAND tutorial)
  add_test(NAME example_pipelined COMMAND pipelined --device cpu --batches 8)
  add_test(NAME example_char_lstm COMMAND char_lstm --device cpu --steps 40 --hidden 32
           --text "${PROJECT_SOURCE_DIR}/LICENSE")
  set_tests_properties(example_tutorial PROPERTIES ENVIRONMENT INGOT_DEVICE=cpu
                       PASS_REGULAR_EXPRESSION "accuracy (0\\.9[5-9]|1\\.00)")
  set_tests_properties(example_char_lstm PROPERTIES PASS_REGULAR_EXPRESSION "\nloss [0-3]\\.")
endif()
