verve_layer(transport USES verve_base m)
