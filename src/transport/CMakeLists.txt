verve_layer(transport USES verve_memory verve_crypto m)
