set(every_link rig.c any_thread.c observing.c pools.c
               allocations.c bodies.c calls.c counters.c deadlines.c device_bodies.c overload.c
               restarts.c sessions.c sleeping.c threads.c transports.c credentials.c ../control/pki.c)

verve_test(e2e USES verve_rpc SOURCES ${every_link} pool_names.c processes.c shared_memory.c)
foreach(function malloc calloc realloc aligned_alloc strdup getaddrinfo)
    target_link_options(test-e2e PRIVATE LINKER:--wrap=${function})
endforeach()
add_test(NAME e2e-shm COMMAND test-e2e)
set_tests_properties(e2e-shm PROPERTIES LABELS native TIMEOUT 300 ENVIRONMENT VERVE_TRANSPORTS=shm)
verve_lab_test(e2e ${CMAKE_CURRENT_SOURCE_DIR}/in-lab $<TARGET_FILE:test-e2e>)

verve_test_program(e2e-simulated USES verve_rpc simnic SOURCES ${every_link} costs.c direct.c
                                                       device_registration.c failover.c load.c
                                                       nic_faults.c)
target_compile_definitions(test-e2e-simulated PRIVATE SIMULATED_NIC)
foreach(profile mlx5-roce mlx5-ib bnxt_re irdma)
    foreach(transport ud rc)
        if("${profile}-${transport}" MATCHES "^(mlx5-ib-rc|bnxt_re-ud)$") # the fake NIC runs these
            continue()
        endif()
        add_test(NAME e2e-${profile}-${transport} COMMAND test-e2e-simulated)
        set_tests_properties(e2e-${profile}-${transport} PROPERTIES LABELS native TIMEOUT 600
                             ENVIRONMENT "SIMNIC_PROFILE=${profile};VERVE_TRANSPORTS=${transport}")
    endforeach()
endforeach()

set(key_file ${CMAKE_CURRENT_BINARY_DIR}/key)
file(WRITE ${key_file} "a key for tests, and no secret")
foreach(transport ud rc)
    add_test(NAME e2e-sealed-${transport}
             COMMAND test-e2e-simulated --filter "@(bodies|calls|deadlines|device_bodies|failover|nic_faults)/*")
    set_tests_properties(e2e-sealed-${transport} PROPERTIES LABELS native TIMEOUT 600 ENVIRONMENT
                         "SIMNIC_PROFILE=mlx5-roce;VERVE_TRANSPORTS=${transport};E2E_KEY_FILE=${key_file}")
endforeach()

# Under sanitizers, the links' own suite covers the rings.
if(NOT VERVE_SANITIZE)
    set(fake_runs mlx5-roce:ud_x mlx5-ib:rc_x bnxt_re:ud)
endif()
verve_fake_nic_test(e2e VERVE_TRANSPORTS USES verve_rpc RUNS ${fake_runs})

add_executable(test-unload unload.c)
target_include_directories(test-unload PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(test-unload PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(test-unload PROPERTIES ENABLE_EXPORTS ON
                                             RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
add_dependencies(test-unload verve)
add_test(NAME unload COMMAND test-unload $<TARGET_FILE:verve>)
set_tests_properties(unload PROPERTIES LABELS native TIMEOUT 60 ENVIRONMENT VERVE_TRANSPORTS=udp)
