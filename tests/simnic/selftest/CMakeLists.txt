verve_test(simnic USES simnic)
