"""Studies and benchmarks: experiments as data, and the code that runs and reports them."""
