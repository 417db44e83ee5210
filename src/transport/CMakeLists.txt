verve_layer(transport USES verve_config verve_memory verve_crypto m)
