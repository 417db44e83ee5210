verve_test(base USES verve_base)
# heap.c pretends that there are hugepages, and picks the memlock limit.
target_link_options(test-base PRIVATE LINKER:--wrap=pages_map LINKER:--wrap=memlock_limit)
