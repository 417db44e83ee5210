verve_layer(base USES Threads::Threads)
