# Runs COMMAND, and checks both its exit status and its LAST line. CTest would check only one.
execute_process(COMMAND ${COMMAND} RESULT_VARIABLE status OUTPUT_VARIABLE output ECHO_OUTPUT_VARIABLE)
if(NOT status EQUAL 0 OR NOT "\n${output}" MATCHES "\n[^\n]*${LAST}[^\n]*\n$")
  message(FATAL_ERROR "it ended with status ${status}; its last line should match \"${LAST}\"")
endif()
