if(NOT TARGET verve-roce)
    return()
endif()

verve_test(roce USES simulated_host)

set(lab ${CMAKE_CURRENT_SOURCE_DIR}/lab)
foreach(script host mtu dcb switch units)
    verve_lab_test(roce-${script} ${PROJECT_SOURCE_DIR}/scripts/lab ${lab}/${script}
                   $<TARGET_FILE:verve-roce> $<TARGET_FILE:dcb-preload>)
endforeach()
