# A script: writes to OUTPUT the module definition that exports LIBRARY's ingot_ functions.
execute_process(COMMAND "${NM}" --extern-only --defined-only "${LIBRARY}" OUTPUT_VARIABLE symbols
                COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL " T ingot_[a-z0-9_]+" names "${symbols}")
list(TRANSFORM names REPLACE " T " "")
list(SORT names)
list(JOIN names "\n" names)
file(WRITE "${OUTPUT}" "EXPORTS\n${names}\n")
