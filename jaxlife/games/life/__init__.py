"""The Game of Life: two kernels for its rule, and the env around them."""
