verve_test(control USES verve_control)
# faults.c stands between the layer and these.
foreach(function malloc calloc strdup tsearch getaddrinfo recv)
    target_link_options(test-control PRIVATE LINKER:--wrap=${function})
endforeach()
