"""From any Pyro model to the terms and tables of its discrete sites."""
