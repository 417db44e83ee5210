verve_test(base USES verve_base)
