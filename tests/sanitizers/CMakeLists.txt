# Shows that each sanitizer of this build can fail a test.
function(expect_report sanitizer fault text)
    if(VERVE_SANITIZE MATCHES ${sanitizer})
        add_test(NAME sanitizer-catches-${fault}
                 COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/expect-report $<TARGET_FILE:test-faults>
                         ${fault} ${text})
        set_tests_properties(sanitizer-catches-${fault} PROPERTIES LABELS native TIMEOUT 60)
    endif()
endfunction()

if(VERVE_SANITIZE)
    verve_test_program(faults USES Threads::Threads SOURCES faults.c)
    expect_report(address leak "detected memory leaks")
    expect_report(address use_after_free "heap-use-after-free")
    expect_report(undefined overflow "signed integer overflow")
    expect_report(thread race "data race")
endif()

if(VERVE_SANITIZE MATCHES address)
    verve_test(sanitizer-fork USES Threads::Threads SOURCES fork.c)
endif()
