"""Computing the results of nodes whose inputs are constant."""
