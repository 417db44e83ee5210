verve_test(memory USES verve_memory)
# heap.c pretends that there are hugepages, and picks the memlock limit.
target_link_options(test-memory PRIVATE LINKER:--wrap=pages_map LINKER:--wrap=memlock_limit)
