"""Every estimator and function that has a peer, on inputs that nothing was tuned to."""
