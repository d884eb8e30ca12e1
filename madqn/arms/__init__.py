"""Many small MDPs under one budget: prices, allocation, the relaxation and the optimum."""
