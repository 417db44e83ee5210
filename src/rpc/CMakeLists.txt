verve_layer(rpc USES verve_transport verve_udp verve_shm verve_verbs verve_config verve_control)
