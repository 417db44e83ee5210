verve_layer(shm USES verve_memory)
