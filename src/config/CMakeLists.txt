verve_layer(config USES verve_memory)
