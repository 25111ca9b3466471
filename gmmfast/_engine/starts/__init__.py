"""Ways to find the statistics that EM begins from."""
