# Every link keeps one contract, so the cases of each share its harness and programs.
set(any_link harness.c memlock.c contract.c ../verbs/rc.c ../verbs/device/nic.c)

verve_test(links USES verve_udp verve_verbs SOURCES ${any_link} pages.c ../udp/udp.c)
verve_lab_test(links ${CMAKE_CURRENT_SOURCE_DIR}/in-lab $<TARGET_FILE:test-links>)

verve_test_program(links-simulated USES verve_udp verve_verbs simnic
                   SOURCES ${any_link} ../verbs/device/local_gid.c ../verbs/drivers.c ../verbs/faults.c)
string(REGEX REPLACE "^1\\.[0-9]+\\.([0-9]+).*" "\\1" release ${IBVERBS_VERSION})
target_compile_definitions(test-links-simulated PRIVATE SIMULATED_NIC RDMA_CORE_INSTALLED=${release})
foreach(profile mlx5-roce mlx5-ib bnxt_re irdma rxe)
    foreach(transport ud rc)
        add_test(NAME links-${profile}-${transport} COMMAND test-links-simulated)
        set_tests_properties(links-${profile}-${transport} PROPERTIES LABELS native TIMEOUT 300
                             ENVIRONMENT "SIMNIC_PROFILE=${profile};LINK_TRANSPORT=${transport}")
    endforeach()
endforeach()

verve_fake_nic_test(links LINK_TRANSPORT USES verve_udp verve_verbs
                    RUNS mlx5-ib:ud_x mlx5-roce:rc_x mlx5-ib:dc bnxt_re:rc)
