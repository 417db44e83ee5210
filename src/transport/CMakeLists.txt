verve_layer(transport USES verve_memory m)
