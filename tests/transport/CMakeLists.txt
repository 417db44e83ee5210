verve_test(transport USES protocol_sim)
