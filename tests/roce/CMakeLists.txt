if(NOT TARGET verve-roce)
    return()
endif()

verve_test(roce USES simulated_host)

set(lab ${CMAKE_CURRENT_SOURCE_DIR}/lab)
set(in_turn ${lab}/in-turn $<TARGET_FILE:verve-roce> $<TARGET_FILE:dcb-preload>)
verve_small_lab_test(roce-host ${in_turn} dcb switch host)
verve_small_lab_test(roce-units ${in_turn} mtu units)
