verve_layer(udp USES verve_memory)
