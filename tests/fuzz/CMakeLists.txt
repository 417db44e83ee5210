# Only scripts/fuzz builds these: they need clang, and a library instrumented for libFuzzer.
set(uses_packets protocol_sim)
set(uses_handshake verve_control)
set(uses_config verve_config)
foreach(name packets handshake config)
    add_executable(fuzz-${name} EXCLUDE_FROM_ALL ${name}.c)
    target_link_libraries(fuzz-${name} PRIVATE ${uses_${name}})
    target_link_options(fuzz-${name} PRIVATE -fsanitize=fuzzer)
endforeach()
