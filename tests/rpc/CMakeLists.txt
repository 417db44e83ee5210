verve_test(rpc USES verve_rpc)
